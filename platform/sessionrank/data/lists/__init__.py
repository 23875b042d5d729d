"""Reading lists of candidates with features: LETOR files, tables and MovieLens folders."""
