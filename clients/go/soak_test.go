package clients

// The soak with callers that retry only as the real ones do. Each round sends more jobs than the daemon's
// queues hold, upsets the daemon and the worker once each, and waits for every job's fate.

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var soakJobs = flag.Int("soak", 40, "the number of jobs in the soak")

const (
	fullRoundJobs     = 100
	samplesPerCircuit = 4
	windowCallers     = 4
	// killNotice is how long after a SIGKILL a caller may still take its connection to be open.
	killNotice = 100 * time.Millisecond
)

// service is a daemon or a worker under its socket unit.
type service struct {
	*process
	name    string
	socket  heldSocket
	command func() *exec.Cmd
	// readyWords are in its log once it handles signals.
	readyWords string
}

type soak struct {
	*testing.T
	random         *rand.Rand
	daemon, worker *service
	isDiskFull     bool
	scheduler      *scheduler
	// As the manual advises, PoSt has a Curio process of its own.
	sealing, post node
	samples       map[string][]sample
	begun         int
	ended         atomic.Int64
	round         sync.WaitGroup

	lock   sync.Mutex
	counts map[string]int
	kills  []failedTry
}

func (s *soak) count(event string, times int) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.counts[event] += times
}

func (s *soak) activate(v *service) {
	v.process = v.socket.activate(s.T, v.command())
	v.logged(s.T, v.readyWords)
	v.setDiskFull(s.T, s.isDiskFull)
}

func (s *soak) upgrade(v *service) {
	check(s.T, v.stop())
	s.activate(v)
	s.count("upgrades of the "+v.name, 1)
}

func (s *soak) killDaemon() {
	s.lock.Lock()
	start := time.Now()
	s.daemon.kill()
	s.kills = append(s.kills, failedTry{start: start, end: time.Now().Add(killNotice)})
	s.lock.Unlock()
	s.activate(s.daemon)
	s.count("kills of the daemon", 1)
}

// killWorker spares a dispatch that is on its way. No worker can save that one, as the manual says.
func (s *soak) killWorker() {
	s.scheduler.dispatching.Lock()
	s.worker.kill()
	s.scheduler.dispatching.Unlock()
	s.activate(s.worker)
	s.count("kills of the worker", 1)
}

func (s *soak) setDiskFull(isFull bool) {
	s.isDiskFull = isFull
	s.daemon.setDiskFull(s.T, isFull)
	s.worker.setDiskFull(s.T, isFull)
}

func (s *soak) metAKill(try failedTry) bool {
	s.lock.Lock()
	defer s.lock.Unlock()
	return slices.ContainsFunc(s.kills, func(kill failedTry) bool {
		return try.start.Before(kill.end) && kill.start.Before(try.end)
	})
}

func (s *soak) nextSample(circuit string) sample {
	s.begun++
	return s.samples[circuit][s.random.IntN(samplesPerCircuit)]
}

func (s *soak) judge(name string, sample sample, proof []byte) {
	if err := sample.accepts(s.T, proof); err != nil {
		s.Errorf("%s: %v", name, err)
	} else {
		s.count("accepted by the stock verifier: "+name, 1)
	}
}

// curioJob returns a function that runs one task to its end.
func (s *soak) curioJob(node node, kind curioTask) func() {
	sample := s.nextSample(kind.circuit)
	request := node.numberedRequest(s.T, kind, sample, s.begun)
	return func() {
		defer s.ended.Add(1)
		name := "Curio's " + kind.circuit
		outcome := node.run(kind, request)
		s.count("tries lost: "+name, len(outcome.failures))
		switch {
		case outcome.proof != nil:
			s.judge(name, sample, outcome.proof)
		case kind == winningPoSt && s.metAKill(outcome.failures[0]):
			s.count("lost to a SIGKILL in mid-proof: "+name, 1)
		default:
			s.Errorf("%s was dropped: %v", name, outcome)
		}
	}
}

func (s *soak) lotusJob(circuit string) func() {
	k := taskOf(s.T, s.nextSample(circuit))
	if k.taskType() == updateTask {
		k.Sector = uint64(s.begun)
	}
	return func() {
		defer s.ended.Add(1)
		name := "Lotus's " + circuit
		fate := s.scheduler.seal(k)
		s.count("tries lost: "+name, len(fate.failures))
		if fate.proof == nil || fate.resealings > 0 {
			s.Errorf("%s: %v", name, fate)
		} else {
			s.judge(name, k.sample, fate.proof)
		}
	}
}

// beginJobs sends all sealing at once, and the PoSts back to back from several callers.
func (s *soak) beginJobs(number, jobs int) {
	last := s.begun + jobs
	for range 2 {
		s.round.Go(s.curioJob(s.sealing, snapDeal))
		s.round.Go(s.lotusJob("snap-2k"))
	}
	if jobs == fullRoundJobs {
		s.round.Go(s.curioJob(s.sealing, snapDeal))
		if number/4%2 == 0 {
			s.round.Go(s.lotusJob("porep-2k"))
		} else {
			s.round.Go(s.curioJob(s.sealing, poRep))
		}
	}
	posts := make(chan func(), jobs)
	for s.begun < last {
		kind := windowPoSt
		if s.begun%10 == 0 {
			kind = winningPoSt
		}
		posts <- s.curioJob(s.post, kind)
	}
	close(posts)
	for range windowCallers {
		s.round.Go(func() {
			for job := range posts {
				job()
			}
		})
	}
}

func (s *soak) runRound(number, jobs int) {
	s.setDiskFull(number%4 == 1 || number%4 == 2)
	upsetAt := int64(s.begun + 1 + s.random.IntN(jobs/2))
	s.beginJobs(number, jobs)
	until(s.T, "some jobs have ended", func() bool { return s.ended.Load() >= upsetAt })
	if s.isDiskFull {
		s.worker.logged(s.T, "cannot store")
		s.count("rounds with a full disk", 1)
	}
	if number%2 == 0 {
		s.killWorker()
		s.upgrade(s.daemon)
	} else {
		s.worker.terminate()
		s.killDaemon()
		check(s.T, s.worker.wait())
		s.activate(s.worker)
		s.count("upgrades of the worker", 1)
	}
	s.setDiskFull(false)
	until(s.T, "every job has ended", func() bool { return s.ended.Load() == int64(s.begun) })
	s.round.Wait()
	// The next round begins with a worker that takes tasks.
	until(s.T, "the worker has registered", func() bool { return s.worker.hasLogged("registered") })
}

func TestSoak(t *testing.T) {
	site, daemonSocket := newSite(t), holdSocket(t, "unix", socketPath(t))
	workerSocket := holdSocket(t, "tcp", site.workerAddress)
	site.daemon, site.workerAddress = "unix://"+daemonSocket.address, workerSocket.address
	site.flags = []string{"--concurrent", "1"}
	history := fmt.Sprintf("daemon.state_directory = %q", t.TempDir())
	daemon := func() *exec.Cmd { return serve(t, site.daemon, "limits.queued_jobs = 2", history) }
	worker := func() *exec.Cmd { return site.workerCommand(t, workerToken) }
	s := &soak{
		T:         t,
		random:    rand.New(rand.NewPCG(1, 2)),
		daemon:    &service{name: "daemon", socket: daemonSocket, command: daemon, readyWords: "listening"},
		worker:    &service{name: "worker", socket: workerSocket, command: worker, readyWords: "listening"},
		scheduler: site.schedule(t, usualDispatchDelay),
		sealing:   newNode(t, site.daemon),
		post:      newNode(t, site.daemon),
		samples:   map[string][]sample{},
		counts:    map[string]int{},
	}
	for _, kind := range []curioTask{winningPoSt, windowPoSt, snapDeal, poRep} {
		newSample(t, kind.circuit)
		for seed := range samplesPerCircuit {
			s.samples[kind.circuit] = append(s.samples[kind.circuit], seededSample(t, kind.circuit, seed))
		}
	}
	s.activate(s.daemon)
	s.activate(s.worker)

	start := time.Now()
	for round := 0; s.begun < *soakJobs && !t.Failed(); round++ {
		s.runRound(round, min(fullRoundJobs, max(*soakJobs/2, 20)))
		for len(site.registrations) > 0 {
			<-site.registrations
		}
		t.Logf("%d jobs after %.0f s", s.begun, time.Since(start).Seconds())
	}
	for _, event := range slices.Sorted(maps.Keys(s.counts)) {
		t.Logf("%6d %s", s.counts[event], event)
	}
}
