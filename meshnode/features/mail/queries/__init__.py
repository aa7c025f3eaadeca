"""Typed reads of mail's tables."""
