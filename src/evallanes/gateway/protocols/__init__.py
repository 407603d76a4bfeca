"""The providers' wire protocols. Other packages use only `base`, `registry` and the format helpers."""
