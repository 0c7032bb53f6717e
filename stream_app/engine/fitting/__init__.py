"""From features to a design matrix, and from that to a least-squares fit."""
