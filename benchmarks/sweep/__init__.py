"""The search for cliffs away from the workloads' sizes."""
