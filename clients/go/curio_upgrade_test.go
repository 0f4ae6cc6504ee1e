package clients

// What becomes of Curio's sectors and deadlines while the daemon is full or restarts.

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
)

func TestAFullQueueAndAnUpgradeCostASnapDealOneTry(t *testing.T) {
	sample := newSample(t, "snap-2k")
	t.Parallel()
	socket := holdSocket(t, "unix", socketPath(t))
	address := "unix://" + socket.address
	activate := func() *process {
		return socket.activate(t, serve(t, address, "limits.queued_jobs = 1", "srs.preload = []"))
	}
	daemon, node := activate(), newNode(t, address)

	running := node.begin(t, snapDeal, sample, 1)
	daemon.logged(t, "admitted")
	waiting := node.begin(t, snapDeal, sample, 2)
	check(t, daemon.stop())
	activate()
	sample.expect(t, receive(t, running), 0)
	sample.expect(t, receive(t, waiting), 1)
}

// pausingConn stops writing in the middle of a large request, until it is told to go on.
type pausingConn struct {
	net.Conn
	written        int
	paused, goesOn chan struct{}
}

func (c *pausingConn) Write(bytes []byte) (int, error) {
	// Beyond a stream's window, the daemon must have begun to read the request.
	const pauseAt = paddingBytes * 3 / 4
	if c.written < pauseAt && c.written+len(bytes) >= pauseAt {
		close(c.paused)
		<-c.goesOn
	}
	c.written += len(bytes)
	return c.Conn.Write(bytes)
}

func TestPoStIsProvedWhileADaemonThatStopsWaitsForASlowUpload(t *testing.T) {
	window, winning := newSample(t, "wpost-2k"), newSample(t, "winning-2k")
	t.Parallel()
	socket := holdSocket(t, "unix", socketPath(t))
	address := "unix://" + socket.address
	daemon := socket.activate(t, serve(t, address, "limits.stall = '1h'"))
	daemon.logged(t, "serving")

	slow := &pausingConn{paused: make(chan struct{}), goesOn: make(chan struct{})}
	goOn := sync.OnceFunc(func() { close(slow.goesOn) })
	defer goOn()
	dial := func(context.Context, string) (_ net.Conn, err error) {
		slow.Conn, err = net.Dial("unix", socket.address)
		return slow, err
	}
	uploading := newNode(t, address, grpc.WithContextDialer(dial)).begin(t, windowPoSt, window, 1)
	receive(t, slow.paused)
	daemon.terminate()
	daemon.logged(t, "draining")

	node := newNode(t, address)
	winning.expect(t, receive(t, node.begin(t, winningPoSt, winning, 2)), 0)
	window.expect(t, receive(t, node.begin(t, windowPoSt, window, 3)), 0)
	goOn()
	window.expect(t, receive(t, uploading), 0)
	check(t, daemon.wait())
}

func TestADrainEndsUnderSteadyPoStAndCostsAWindowPoStOneTry(t *testing.T) {
	const callers, restarts = 6, 2
	sample := newSample(t, "wpost-2k")
	t.Parallel()
	socket := holdSocket(t, "unix", socketPath(t))
	address := "unix://" + socket.address
	activate := func() *process { return socket.activate(t, serve(t, address, "srs.preload = []")) }

	node := newNode(t, address)
	var isOver atomic.Bool
	var calls sync.WaitGroup
	outcomes := make([][]taskOutcome, callers)
	for caller := range callers {
		request := node.numberedRequest(t, windowPoSt, sample, caller)
		calls.Go(func() {
			for !isOver.Load() {
				outcomes[caller] = append(outcomes[caller], node.run(windowPoSt, request))
			}
		})
	}
	for range restarts {
		daemon := activate()
		daemon.logged(t, "completed")
		if err := daemon.stop(); err != nil {
			t.Error(err)
		}
	}
	isOver.Store(true)
	activate()
	calls.Wait()
	for _, ofCaller := range outcomes {
		for _, outcome := range ofCaller {
			sample.expect(t, outcome, 1)
		}
	}
}
