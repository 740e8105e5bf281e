package module

// RateSuffix follows a parameter's name in the optimiser's state, for the float64 scalar that holds the
// rate from SetLR. The checkpoints of release 1bc9aa8 have no such entry, so a load may find none.
const RateSuffix = ".scheduled_lr"
