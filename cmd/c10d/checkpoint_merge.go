package main

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/internal/training/safetensors"
	"github.com/goc10d/goc10d/tensor"
)

type mergeFlags struct {
	dtype, maxShardSize string
	noOptimizer         bool
}

func (f *mergeFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.dtype, "dtype", "", "convert the model's floats to this `type`: bfloat16, float16, float32 or float64")
	cmd.Flags().BoolVar(&f.noOptimizer, "no-optimizer", false, "leave out the state of the optimiser, and that of local SGD")
	cmd.Flags().StringVar(&f.maxShardSize, "max-shard-size", "", "make TARGET a folder of Hugging Face's shards of this `size`, such as 5GB")
}

var floatTypes = map[string]tensor.DType{
	"bfloat16": tensor.BFloat16, "bf16": tensor.BFloat16, "float16": tensor.Float16, "f16": tensor.Float16, "fp16": tensor.Float16,
	"float32": tensor.Float32, "f32": tensor.Float32, "fp32": tensor.Float32, "float64": tensor.Float64, "f64": tensor.Float64, "fp64": tensor.Float64,
}

func (f *mergeFlags) run(cmd *cobra.Command, c *safetensors.Checkpoint, args []string) error {
	o := safetensors.MergeOptions{Omit: map[string]bool{}, Convert: map[string]tensor.DType{}}
	dtype := floatTypes[strings.ToLower(f.dtype)]
	if dtype == 0 && cmd.Flags().Changed("dtype") {
		return fmt.Errorf("--dtype %q is not bfloat16, float16, float32 or float64", f.dtype)
	}
	if cmd.Flags().Changed("max-shard-size") {
		var err error
		if o.MaxShardBytes, err = parseSize(f.maxShardSize); err != nil {
			return fmt.Errorf("--max-shard-size %q: %w", f.maxShardSize, err)
		}
	}
	omitted := map[string]int{}
	for _, t := range c.Tensors {
		switch kind := trainingStateKind(c, t); {
		case kind != "" && f.noOptimizer:
			o.Omit[t.Name] = true
			omitted[kind]++
		case kind == "" && dtype != 0 && t.DType.IsFloat(): // A count of steps or a master would not survive rounding.
			o.Convert[t.Name] = dtype
		}
	}
	if err := c.Merge(cmd.Context(), args[1], o); err != nil {
		return fmt.Errorf("%s: %w", args[1], err)
	}
	written, err := safetensors.Open(args[1])
	if err != nil {
		return fmt.Errorf("%s: %w", args[1], err)
	}
	defer written.Close()
	report := fmt.Sprintf("wrote %s to %s\n", summarize(written), args[1])
	for _, kind := range slices.Sorted(maps.Keys(omitted)) {
		report += fmt.Sprintf("left out %d tensor(s) named %s\n", omitted[kind], printable(kind))
	}
	if f.noOptimizer && len(omitted) == 0 {
		report += "found no state of goc10d's optimisers to leave out\n"
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), report, reservations(c))
	return err
}

func parseSize(text string) (int64, error) {
	if strings.Contains(text, ",") { // The library would read 1,5GB as 15GB.
		return 0, errors.New("a comma is ambiguous: write a size such as 1.5GB or 1500MB")
	}
	bytes, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || bytes == 0 || bytes > math.MaxInt64 {
		return 0, errors.New("write a size above zero, such as 500MB, 5GB or 2GiB")
	}
	return int64(bytes), nil
}

// stateSuffixes are what the built-in rules put after a parameter's name.
var stateSuffixes = []string{".exp_avg", ".exp_avg_sq", ".momentum_buffer", ".step", ".master", module.RateSuffix}

var localSGDKinds = []struct {
	name    string
	pattern *regexp.Regexp
}{
	{"replica*", regexp.MustCompile(`^replica\d+\.`)},
	{"localsgd.*", regexp.MustCompile(`^localsgd\.(rounds|steps)$`)},
	{"*.outer", regexp.MustCompile(`\.outer$`)},
}

// trainingStateKind returns a pattern such as "*.exp_avg" for a tensor that only training needs, and else "".
func trainingStateKind(c *safetensors.Checkpoint, t *safetensors.Tensor) string {
	has := func(name string) bool { return c.Lookup(name) != nil }
	if has("localsgd.rounds") {
		for _, kind := range localSGDKinds {
			if kind.pattern.MatchString(t.Name) {
				return kind.name
			}
		}
	}
	dot := strings.LastIndexByte(t.Name, '.')
	if dot < 0 || !has(t.Name[:dot]) || has(t.Name+module.RateSuffix) { // The last is a parameter itself.
		return ""
	}
	param, suffix := c.Lookup(t.Name[:dot]), t.Name[dot:]
	// A rule of the program's own names its state as it likes, and always counts steps.
	if slices.Contains(stateSuffixes, suffix) || has(param.Name+module.RateSuffix) && has(param.Name+".step") && slices.Equal(t.Shape, param.Shape) {
		return "*" + suffix
	}
	return ""
}
