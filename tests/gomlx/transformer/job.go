// Package transformer checks the adapter on a language model of about 100 million weights, on a GPU.
// CI runs the same tests on a tiny one. They start the program in worker, and this file is what the two exchange.
package transformer

// A Model is the size of a transformer, and of a rank's batch.
type Model struct {
	DType                            string // of the weights and their gradients
	Vocabulary, Width, Heads, Blocks int
	RankRows, Length                 int
	Fused                            bool // whether attention may use cuDNN, as it does in bfloat16 on CUDA
}

// A Task is what the worker does with the model.
type Task string

// All but Time write a [Result] for each rank.
const (
	Alone    Task = "alone"    // GoMLX trains in one process, on the batches of all ranks
	Together Task = "together" // the ranks train
	Killed   Task = "killed"   // they do so in an elastic job, whose rank 0 is killed and replaced
	Time     Task = "time"     // they take turns with GoMLX alone, and print as package turns does
)

// A Job is the worker's argument, as JSON. The worker runs in a folder of its own.
type Job struct {
	Model
	Task  Task
	Ranks int
	Steps int // to train, or of one turn
}

// A Result is a rank's state, in the file rank0.json and so on.
type Result struct {
	Backend  string
	Weights  int
	Checksum uint32 // of all bytes of the weights and of Adam's moments
	// These are samples from every variable: the weights after the first step of Alone, and at the end the
	// weights and Adam's first moments. Those are linear in the gradients, so they show a wrong scale, which Adam's steps hide.
	First, Last, Moments []float64
	// LocalRanks has an entry for each generation of Killed in which the process took part.
	LocalRanks []int
}
