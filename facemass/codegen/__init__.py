"""What loopy statements are written with: intrinsics, the shapes of MMA, and the adapter."""
