"""The estimators, one to a file, and what they share. The mathematics lives in the layers below."""
