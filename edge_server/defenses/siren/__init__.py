"""Siren: `stage` keeps the penalties and reviews; `hardened` or `published` judges the updates."""
