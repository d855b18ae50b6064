"""What runs in the fork parent, the process supervisors and the kernels. It never imports trio."""
