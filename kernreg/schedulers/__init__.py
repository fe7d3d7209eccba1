"""What runs inside or beside another system."""
