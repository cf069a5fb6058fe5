"""Tells Karpenter how many volumes a new node holds."""
