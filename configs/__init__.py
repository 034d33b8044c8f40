"""Search presets, as YAML."""
