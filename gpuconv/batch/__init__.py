"""YAML configs, the jobs and gates that they describe, and reports for CI."""
