"""What every task runs on: configs, batches, the mesh, the two loops and run folders."""
