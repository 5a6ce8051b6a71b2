"""What Triton needs in order to launch kernels without a device."""
