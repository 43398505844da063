"""A model that was imported from LightGBM, XGBoost, CatBoost or scikit-learn."""
