package bench

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// DefaultSizes run from one cache line to well beyond the last cache.
const DefaultSizes = "8,1KiB,64KiB,1MiB,16MiB,128MiB"

const maxBytes = 16 << 30

var (
	sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([KMG])I?)?B?$`)
	unitBytes   = map[string]float64{"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
)

// ParseSizes reads a list such as "8, 64KiB, 1.5M". K, M and G are powers of 1024, as in nccl-tests.
func ParseSizes(list string) ([]int, error) {
	var sizes []int
	for text := range strings.SplitSeq(list, ",") {
		text = strings.TrimSpace(text)
		match := sizePattern.FindStringSubmatch(strings.ToUpper(text))
		if match == nil {
			return nil, fmt.Errorf("%q is not a size such as 8, 64KiB or 1M", text)
		}
		number, err := strconv.ParseFloat(match[1], 64)
		bytes := number * unitBytes[match[2]]
		if err != nil || bytes < 1 || bytes > maxBytes {
			return nil, fmt.Errorf("size %s is not between 1 B and %s", text, FormatSize(maxBytes))
		}
		sizes = append(sizes, int(bytes))
	}
	return sizes, nil
}

// FormatSize uses the largest unit that gives a whole number.
func FormatSize(bytes int) string {
	for _, unit := range []string{"G", "M", "K"} {
		if size := int(unitBytes[unit]); bytes%size == 0 {
			return fmt.Sprintf("%d %siB", bytes/size, unit)
		}
	}
	return fmt.Sprintf("%d B", bytes)
}
