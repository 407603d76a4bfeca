"""The workspace: a web application that starts evaluations and runs them on a team's worker machines."""
