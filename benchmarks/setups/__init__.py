"""Projects as teams set them up, each taken through `flakefix fix`."""
