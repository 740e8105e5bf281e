// Package training tests DDP, the optimisers, fsdp, meshes and checkpoints together, on layouts drawn at random.
package training
