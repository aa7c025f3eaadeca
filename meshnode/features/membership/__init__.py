"""The members of the mesh: enrolment, invites, grants and revocations."""
