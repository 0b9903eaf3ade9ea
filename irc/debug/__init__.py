"""Tools that find out why: verification, blame, reduction and explanation."""
