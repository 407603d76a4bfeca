"""GitHub Actions integration: generates workflow files, and publishes a report to a job and its pull request."""
