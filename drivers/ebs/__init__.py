"""Amazon EBS."""
