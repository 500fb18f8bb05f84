"""What the model sees. Nothing here touches the network, a disk or a clock."""
