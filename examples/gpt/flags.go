package main

import (
	"flag"
	"fmt"
	"log"
	"strconv"
)

// A job is what the command line asks for.
type job struct {
	replicas, shards, stages, tensor int
	width, blocks, length            int
	batch, steps, sampleLength       int
	every                            int // the steps in a round of local SGD
	diloco, compress, bf16, noSync   bool
	lr, embeddingLR                  float64
	seed                             uint64
	text                             text
	checkpoint                       string // empty for none
}

// parseJob reads the flags and the text, or exits with one message.
func parseJob() (j job) {
	log.SetFlags(0)
	log.SetPrefix("gpt: ")
	count := func(dst *int, name string, value, limit int, usage string) {
		*dst = value
		flag.Func(name, fmt.Sprintf("%s (default %d)", usage, value), func(text string) (err error) {
			if *dst, err = strconv.Atoi(text); err != nil || *dst < 1 || *dst > limit {
				return fmt.Errorf("want a whole number from 1 to %d", limit)
			}
			return nil
		})
	}
	count(&j.replicas, "replicas", 1, 1024, "`copies` of the model, as in DDP")
	count(&j.shards, "shards", 2, 1024, "`ranks` among which each copy's tensors are divided")
	count(&j.stages, "stages", 1, 1024, "`stages` of the pipeline")
	count(&j.tensor, "tensor", 1, 512, "`ranks` among which each block's heads and hidden features are divided")
	count(&j.width, "width", 64, 8192, "`features` for each character, a multiple of 16")
	count(&j.blocks, "blocks", 2, 1024, "transformer `blocks`")
	count(&j.length, "length", 48, 8192, "`characters` in a sequence")
	count(&j.batch, "batch", 24, 1<<16, "`sequences` in a step, over all ranks")
	count(&j.steps, "steps", 400, 1<<30, "`steps` to train for, in all")
	count(&j.sampleLength, "sample", 300, 1<<20, "`characters` to print at the end")
	count(&j.every, "every", 1, 1<<20, "average the replicas only after so many `steps`, as local SGD does")
	flag.BoolVar(&j.diloco, "diloco", false, "apply DiLoCo's outer rule to what -every averages")
	flag.BoolVar(&j.compress, "int8", false, "send 8-bit integers between the replicas")
	flag.Float64Var(&j.lr, "lr", 0.005, "the learning `rate` after the warm-up")
	flag.Float64Var(&j.embeddingLR, "embedding-lr", 0, "that `rate` for the embeddings (default: the same)")
	flag.BoolVar(&j.bf16, "bf16", false, "lend the weights and their gradients to the passes as bfloat16")
	flag.BoolVar(&j.noSync, "nosync", false, "keep whole weights and gradients between a step's microbatches, to send less")
	flag.Uint64Var(&j.seed, "seed", 1, "draw the first weights and the batches from this `number`")
	flag.StringVar(&j.checkpoint, "checkpoint", "", "save shards to this `folder` every 100 steps and on SIGTERM, and resume from it")
	path := flag.String("text", "", "the `file` to learn from (default: the source of Go's HTTP server)")
	flag.Parse()

	var err error
	switch j.text, err = readText(*path); {
	case flag.NArg() > 0:
		log.Fatalf("unexpected argument %q (see -help)", flag.Arg(0))
	case err != nil:
		log.Fatal(err)
	case len(j.text.tokens) <= j.length:
		log.Fatalf("the text has %d characters, and needs more than the -length of %d", len(j.text.tokens), j.length)
	case j.diloco && j.every == 1:
		log.Fatal("-diloco needs rounds of several steps: set -every")
	case j.width%headWidth != 0:
		log.Fatalf("-width %d is no multiple of %d", j.width, headWidth)
	case j.width/headWidth%j.tensor != 0:
		log.Fatalf("-width %d makes %d head(s), which -tensor %d does not divide", j.width, j.width/headWidth, j.tensor)
	case j.stages > 2*j.blocks+2:
		log.Fatalf("-blocks %d makes %d layers, too few for -stages %d", j.blocks, 2*j.blocks+2, j.stages)
	case j.batch%(j.replicas*j.shards*j.microbatches()) != 0:
		log.Fatalf("this layout needs a -batch that is a multiple of %d", j.replicas*j.shards*j.microbatches())
	}
	return j
}

// microbatches is enough to keep a pipeline busy for two thirds of the time.
func (j job) microbatches() int {
	if j.stages == 1 {
		return 1
	}
	return 2 * j.stages
}

// architecture is what must not change between runs, and that the shapes of the tensors do not show.
func (j job) architecture() string {
	return fmt.Sprintf("%d blocks over %s", j.blocks, string(j.text.alphabet))
}
