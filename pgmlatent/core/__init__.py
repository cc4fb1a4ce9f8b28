"""What every family shares: errors, results, the EM loop, restarts and the parallel map."""
