"""The running covariance that all scatter models share: rows in, missing cells filled, solves."""
