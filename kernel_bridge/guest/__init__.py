"""What runs in the fork parent, the wardens and the kernels. It never imports trio."""
