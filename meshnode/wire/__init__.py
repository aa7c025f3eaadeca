"""Messages generated from `proto/`. Run `make proto` after a change there."""
