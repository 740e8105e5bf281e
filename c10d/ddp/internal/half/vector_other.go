//go:build !amd64

package half

func vectorToFloat16([]uint16, []float32) int    { return 0 }
func vectorFromFloat16([]float32, []uint16) int  { return 0 }
func vectorToBFloat16([]uint16, []float32) int   { return 0 }
func vectorFromBFloat16([]float32, []uint16) int { return 0 }
