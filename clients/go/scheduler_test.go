package clients

// A stand-in for lotus-miner's scheduler and for its sectors' state machine. Its waits are shorter than
// the real ones.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
)

const (
	schedulingInterval = 50 * time.Millisecond
	// stateMachineWait stands for the minute that a sector waits after a failure.
	stateMachineWait = 100 * time.Millisecond
	// A real miner has sent a prepared task this long after the result that freed its slot.
	usualDispatchDelay = 13 * time.Millisecond

	failuresBeforeResealing = 3
	resealingsBeforeRemoval = 3
)

var errBrokenMapping = errors.New("wrong callToWork mapping")

// workerHandle is what the miner keeps for one session.
type workerHandle struct {
	session uuid.UUID
	client  *workerClient
	// For each task type, running has a token for each call, and assigned also for each prepared task.
	running, assigned map[string]chan struct{}
}

type trackedJob struct {
	session uuid.UUID
	workerJob
}

// work identifies a task by its inputs.
type work struct {
	sector   sectorID
	taskType string
}

type scheduler struct {
	ctx context.Context
	// dispatchDelay is how long a prepared task stays so after its slot is free.
	dispatchDelay time.Duration
	// dispatching is held for reading while a task is on its way to a worker.
	dispatching sync.RWMutex

	lock    sync.Mutex
	workers map[uuid.UUID]*workerHandle
	jobs    map[*trackedJob]struct{}
	results map[callID]chan result
	// broken has the work whose dispatch has failed. Only a restart of the miner would clear it.
	broken map[work]bool
}

func (m *miner) schedule(t *testing.T, dispatchDelay time.Duration) *scheduler {
	s := &scheduler{
		ctx:           t.Context(),
		dispatchDelay: dispatchDelay,
		workers:       map[uuid.UUID]*workerHandle{},
		jobs:          map[*trackedJob]struct{}{},
		results:       map[callID]chan result{},
		broken:        map[work]bool{},
	}
	m.scheduler.Store(s)
	return s
}

func (s *scheduler) locked(change func()) {
	s.lock.Lock()
	defer s.lock.Unlock()
	change()
}

func (s *scheduler) add(session uuid.UUID, client *workerClient, info workerInfo) {
	worker := &workerHandle{session, client, map[string]chan struct{}{}, map[string]chan struct{}{}}
	for taskType, needs := range info.Resources.Resources {
		slots := needs[sealType2KiB].MaxConcurrent
		worker.running[taskType] = make(chan struct{}, slots)
		worker.assigned[taskType] = make(chan struct{}, 2*slots)
	}
	s.locked(func() {
		if s.workers[session] == nil {
			s.workers[session] = worker
		}
	})
}

func (s *scheduler) listJobs() map[uuid.UUID][]workerJob {
	jobs := map[uuid.UUID][]workerJob{}
	s.locked(func() {
		for job := range s.jobs {
			jobs[job.session] = append(jobs[job.session], job.workerJob)
		}
	})
	return jobs
}

// jobsThat lists the jobs of all sessions that run, or those that are prepared.
func (s *scheduler) jobsThat(runWait int) (found []workerJob) {
	for _, jobs := range s.listJobs() {
		for _, job := range jobs {
			if job.RunWait == runWait {
				found = append(found, job)
			}
		}
	}
	return found
}

// resultOf serves both sides, since a result may come before its dispatch has returned.
func (s *scheduler) resultOf(call callID) (results chan result) {
	s.locked(func() {
		if s.results[call] == nil {
			s.results[call] = make(chan result, 1)
		}
		results = s.results[call]
	})
	return results
}

func (s *scheduler) take(r result) error {
	select {
	case s.resultOf(r.call) <- r:
		return nil
	default:
		return errors.New("the call already has a response")
	}
}

// abort is `lotus-miner sealing abort`, which tells the worker nothing.
func (s *scheduler) abort(call callID) error {
	return s.take(result{call: call, err: &callError{Message: "task aborted"}})
}

// offers asks what the miner asks before it assigns a task. A worker with another session is removed.
func (s *scheduler) offers(worker *workerHandle, taskType string) bool {
	ctx, cancel := context.WithTimeout(s.ctx, 5*time.Second)
	defer cancel()
	session, err := worker.client.Session(ctx)
	if err == nil && session != worker.session {
		s.locked(func() { delete(s.workers, worker.session) })
	}
	if err != nil || session != worker.session {
		return false
	}
	types, err := worker.client.TaskTypes(ctx)
	_, isOffered := types[taskType]
	return err == nil && isOffered
}

// assign waits for a worker that has a free slot, or room for another prepared task.
func (s *scheduler) assign(taskType string) (*workerHandle, error) {
	for ; s.ctx.Err() == nil; time.Sleep(schedulingInterval) {
		var workers []*workerHandle
		s.locked(func() {
			for _, worker := range s.workers {
				workers = append(workers, worker)
			}
		})
		for _, worker := range workers {
			select {
			case worker.assigned[taskType] <- struct{}{}:
				if s.offers(worker, taskType) {
					return worker, nil
				}
				<-worker.assigned[taskType]
			default:
			}
		}
	}
	return nil, s.ctx.Err()
}

// list shows a job in WorkerJobs until the function that it returns is called.
func (s *scheduler) list(job trackedJob) func() {
	s.locked(func() { s.jobs[&job] = struct{}{} })
	return func() { s.locked(func() { delete(s.jobs, &job) }) }
}

// compute has a worker do a task once. It waits for ever for a call that has been accepted.
func (s *scheduler) compute(k task) ([]byte, error) {
	key, isBroken := work{k.ref(0).ID, k.taskType()}, false
	if s.locked(func() { isBroken = s.broken[key] }); isBroken {
		return nil, errBrokenMapping
	}
	worker, err := s.assign(key.taskType)
	if err != nil {
		return nil, err
	}
	defer func() { <-worker.assigned[key.taskType] }()

	job := trackedJob{worker.session, workerJob{Sector: key.sector, Task: key.taskType, RunWait: jobIsPrepared}}
	select {
	case worker.running[key.taskType] <- struct{}{}:
	default:
		// A prepared task is sent whatever has become of its worker, without any question.
		unlist := s.list(job)
		worker.running[key.taskType] <- struct{}{}
		time.Sleep(s.dispatchDelay)
		unlist()
	}
	defer func() { <-worker.running[key.taskType] }()

	// While it is on its way, WorkerJobs does not show it.
	s.dispatching.RLock()
	job.ID, err = k.dispatch(s.ctx, worker.client)
	s.dispatching.RUnlock()
	if err != nil {
		s.locked(func() { s.broken[key] = true })
		return nil, fmt.Errorf("the dispatch failed: %w", err)
	}
	job.RunWait = jobRuns
	defer s.list(job)()
	select {
	case r := <-s.resultOf(job.ID):
		if r.err != nil {
			return nil, errors.New(r.err.Message)
		}
		return r.proof, nil
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

// sectorFate has no proof if the sector was removed, or if its update fails until the miner restarts.
type sectorFate struct {
	proof      []byte
	failures   []error
	resealings int
	isRemoved  bool
}

func (f sectorFate) String() string {
	return fmt.Sprintf("removed: %v; sealed again %d times; failures: %v", f.isRemoved, f.resealings, f.failures)
}

func (s *scheduler) seal(k task) (fate sectorFate) {
	for ; s.ctx.Err() == nil; time.Sleep(stateMachineWait) {
		proof, err := s.compute(k)
		if err == nil {
			fate.proof = proof
			break
		}
		fate.failures = append(fate.failures, err)
		if k.taskType() == updateTask {
			if errors.Is(err, errBrokenMapping) {
				break
			}
		} else if len(fate.failures)%failuresBeforeResealing == 0 {
			if fate.isRemoved = fate.resealings == resealingsBeforeRemoval; fate.isRemoved {
				break
			}
			fate.resealings++
		}
	}
	return fate
}

// begin seals a sector with this number in the background.
func (s *scheduler) begin(k task, sector uint64) chan sectorFate {
	k.Sector = sector
	fate := make(chan sectorFate, 1)
	go func() { fate <- s.seal(k) }()
	return fate
}

// expectSealed ends the test unless a sector gets a proof after at most this many failures.
func expectSealed(t *testing.T, fates chan sectorFate, mostFailures int) {
	t.Helper()
	if fate := receive(t, fates); fate.proof == nil || len(fate.failures) > mostFailures {
		t.Fatal(fate)
	}
}

func TestTheStandInRemovesASectorWhosePreparedTaskIsRefused(t *testing.T) {
	site, _ := newSiteWithStandInDaemon(t)
	scheduler := site.schedule(t, usualDispatchDelay)
	process, _, _ := site.startWorker(t)
	running, _, prepared := scheduler.fill(t, newTask(t, "porep-2k"))
	process.kill()
	check(t, scheduler.abort(running))
	if fate := receive(t, prepared); !fate.isRemoved || fate.resealings != resealingsBeforeRemoval {
		t.Error(fate)
	}
}

// fill gives a worker with one slot a call that runs, and then a task that is prepared.
func (s *scheduler) fill(t *testing.T, k task) (running callID, first, second chan sectorFate) {
	first = s.begin(k, 1)
	until(t, "a task runs", func() bool { return len(s.jobsThat(jobRuns)) == 1 })
	second = s.begin(k, 2)
	until(t, "a task is prepared", func() bool { return len(s.jobsThat(jobIsPrepared)) == 1 })
	return s.jobsThat(jobRuns)[0].ID, first, second
}
