"""Validation, defaults and fitted attributes. The mathematics lives in the layers below."""
