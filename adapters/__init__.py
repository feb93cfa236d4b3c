"""The models in the clothes of river, scikit-learn and Dask."""
