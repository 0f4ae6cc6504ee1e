package clients

// A stand-in for Curio's task engine, as far as it decides what becomes of a sector or a deadline.

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	defaultMaxPending = 10
	// paddingBytes makes a request of a 2 KiB sector as large as real ones are in two respects: it
	// exceeds a stream's window, and the 256 KiB that grpc-go keeps to send a call again by itself.
	paddingBytes = 1 << 20
)

// curioTask is one of Curio's kinds of task. Curio treats every error alike.
type curioTask struct {
	circuit string
	tries   int
	// firstWait doubles after each failure, up to two minutes.
	firstWait time.Duration
	// isLarge says whether its requests exceed paddingBytes at 32 GiB.
	isLarge bool
	// ignoredField can take a number, so that requests from one sample become different jobs.
	ignoredField string
}

var (
	winningPoSt = curioTask{"winning-2k", 1, 0, false, "sector_number"}
	windowPoSt  = curioTask{"wpost-2k", 5, 0, true, "sector_number"}
	snapDeal    = curioTask{"snap-2k", 3, 0, true, "partition_index"}
	poRep       = curioTask{"porep-2k", 10, 2 * time.Second, true, "partition_index"}
)

// node is one Curio process. It has one connection, and one MaxPending for all kinds.
type node struct {
	curio
	pending chan struct{}
}

func newNode(t *testing.T, address string, options ...grpc.DialOption) node {
	return node{connect(t, address, options...), make(chan struct{}, defaultMaxPending)}
}

type failedTry struct {
	start, end time.Time
	err        error
}

// taskOutcome has no proof if the tries were spent. Curio then drops the task: a PoSt is lost, and a
// sector is stranded until a person restarts it.
type taskOutcome struct {
	proof    []byte
	failures []failedTry
}

func (o taskOutcome) String() (text string) {
	for _, failure := range o.failures {
		text += fmt.Sprintf("\n%s: %v", failure.end.Format(time.StampMilli), failure.err)
	}
	return text
}

func (n node) numberedRequest(t *testing.T, kind curioTask, s sample, number int) proto.Message {
	request := n.request(t, s, fmt.Sprintf(`{"request_id": "task-%d", %q: %[1]d}`, number+1, kind.ignoredField))
	if kind.isLarge {
		// Only PoRep reads this field, and its JSON may end in spaces.
		submit := request.ProtoReflect().Mutable(field(request.ProtoReflect(), "submit")).Message()
		envelope := field(submit, "vanilla_proof")
		padded := append(submit.Get(envelope).Bytes(), bytes.Repeat([]byte{' '}, paddingBytes)...)
		submit.Set(envelope, protoreflect.ValueOfBytes(padded))
	}
	return request
}

// run makes a task's tries. Each takes one of the node's slots, and a failure frees it at once.
func (n node) run(kind curioTask, request proto.Message) (outcome taskOutcome) {
	for wait := kind.firstWait; ; wait = min(2*wait, 2*time.Minute) {
		n.pending <- struct{}{}
		start := time.Now()
		proof, err := n.prove(request)
		<-n.pending
		if err == nil {
			outcome.proof = proof
			return outcome
		}
		outcome.failures = append(outcome.failures, failedTry{start, time.Now(), err})
		if len(outcome.failures) == kind.tries {
			return outcome
		}
		time.Sleep(wait)
	}
}

// begin runs a task in the background.
func (n node) begin(t *testing.T, kind curioTask, s sample, number int) chan taskOutcome {
	request, outcome := n.numberedRequest(t, kind, s, number), make(chan taskOutcome, 1)
	go func() { outcome <- n.run(kind, request) }()
	return outcome
}

// expect ends the test unless a task gets a valid proof after at most this many failures.
func (s sample) expect(t *testing.T, outcome taskOutcome, mostFailures int) {
	t.Helper()
	if outcome.proof == nil {
		t.Fatalf("Curio has dropped the task: %v", outcome)
	}
	if len(outcome.failures) > mostFailures {
		t.Fatalf("the task has lost more than %d tries: %v", mostFailures, outcome)
	}
	s.verify(t, outcome.proof)
}
