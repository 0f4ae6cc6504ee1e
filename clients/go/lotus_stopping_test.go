package clients

// What becomes of the miner's sectors while the worker stops, crashes or has a full disk.

import (
	"sync"
	"testing"
	"time"
)

// slowDispatch is longer than a worker that stops would wait without asking the miner.
const slowDispatch = 4 * time.Second

func TestAWorkerThatStopsStaysForThePreparedTask(t *testing.T) {
	porep := newTask(t, "porep-2k")
	t.Parallel()
	site, answers := newSiteWithStandInDaemon(t)
	scheduler := site.schedule(t, slowDispatch)
	process, _, _ := site.startWorker(t)
	_, running, prepared := scheduler.fill(t, porep)

	process.terminate()
	process.logged(t, "draining")
	waiting := scheduler.begin(porep, 3)
	for range 3 {
		answers <- someProof
	}
	expectSealed(t, running, 0)
	expectSealed(t, prepared, 0)
	check(t, process.wait())
	if len(answers) != 1 {
		t.Fatal("a worker that stops has taken a new task")
	}
	site.startWorker(t)
	expectSealed(t, waiting, 0)
}

func TestTheNextWorkerStaysForATaskThatWasPreparedForTheOneThatCrashed(t *testing.T) {
	porep := newTask(t, "porep-2k")
	t.Parallel()
	site, answers := newSiteWithStandInDaemon(t)
	scheduler := site.schedule(t, slowDispatch)
	socket := holdSocket(t, "tcp", site.workerAddress)
	site.workerAddress = socket.address
	process := socket.activate(t, site.workerCommand(t, workerToken))
	site.nextWorker(t)
	_, running, prepared := scheduler.fill(t, porep)
	process.kill()

	process = socket.activate(t, site.workerCommand(t, workerToken))
	site.nextWorker(t)
	process.terminate()
	answers <- someProof
	answers <- someProof
	expectSealed(t, running, 0)
	expectSealed(t, prepared, 0)
	check(t, process.wait())
}

func TestADispatchWaitsInTheHeldSocketWhileNoWorkerRuns(t *testing.T) {
	porep := newTask(t, "porep-2k")
	t.Parallel()
	site, answers := newSiteWithStandInDaemon(t)
	scheduler := site.schedule(t, 0)
	socket := holdSocket(t, "tcp", site.workerAddress)
	site.workerAddress = socket.address
	process := socket.activate(t, site.workerCommand(t, workerToken))
	site.nextWorker(t)
	call, aborted, prepared := scheduler.fill(t, porep)
	process.kill()
	check(t, scheduler.abort(call))
	until(t, "the task is on its way", func() bool { return len(scheduler.jobsThat(jobIsPrepared)) == 0 })

	socket.activate(t, site.workerCommand(t, workerToken))
	// The aborted call is stored, and is proved too.
	for range 3 {
		answers <- someProof
	}
	expectSealed(t, prepared, 0)
	expectSealed(t, aborted, 1)
}

func TestATaskWhoseTokenIsBeingCheckedAtSIGTERMIsAccepted(t *testing.T) {
	snap := newTask(t, "snap-2k")
	t.Parallel()
	site, answers := newSiteWithStandInDaemon(t)
	process, address, _ := site.startWorker(t)
	stopAndDelay := sync.OnceFunc(func() {
		process.terminate()
		time.Sleep(slowDispatch)
	})
	site.beforeVerifying.Store(&stopAndDelay)
	// The worker has not seen this token on a call yet.
	worker, hangUp, err := dial(address, workerToken)
	check(t, err)
	defer hangUp()
	call := snap.send(t, worker)
	answers <- someProof
	if got := receive(t, site.results); got.call != call || got.err != nil {
		t.Error(got)
	}
	check(t, process.wait())
}

func expectOffer(t *testing.T, worker *workerClient, isOffering bool) {
	t.Helper()
	until(t, "the worker changes its offer", func() bool {
		types, err := worker.TaskTypes(t.Context())
		return err == nil && (len(types) > 0) == isOffering
	})
}

func TestAWorkerWithAFullDiskOffersNothingUntilItHasStoredItsCall(t *testing.T) {
	snap := newTask(t, "snap-2k")
	t.Parallel()
	site, answers := newSiteWithStandInDaemon(t)
	process, _, worker := site.startWorker(t)
	process.setDiskFull(t, true)
	call := snap.send(t, worker)
	if types, err := worker.TaskTypes(t.Context()); err != nil || len(types) > 0 {
		t.Fatalf("with a full disk, the worker offers %v: %v", types, err)
	}
	process.setDiskFull(t, false)
	expectOffer(t, worker, true)

	process.kill()
	site.startWorker(t)
	answers <- someProof
	if got := receive(t, site.results); got.call != call || got.err != nil {
		t.Error(got)
	}
}

func TestTheMinerLearnsOfEveryCallThatAFullDiskCouldNotKeep(t *testing.T) {
	snap := newTask(t, "snap-2k")
	t.Parallel()
	site, _ := newSiteWithStandInDaemon(t)
	process, _, worker := site.startWorker(t)
	snap.send(t, worker)
	process.setDiskFull(t, true)
	call := snap.send(t, worker)
	process.terminate()
	process.logged(t, "draining")
	check(t, process.stop())
	if len(site.results) == 0 {
		t.Fatal("the miner waits for ever for a call that was not stored")
	}
	expectFailure(t, site.miner, call, "could not store")
	if stored := site.storedCalls(t); len(stored) != 1 {
		t.Errorf("these calls are stored: %v", stored)
	}

	process, _, worker = site.startWorker(t)
	process.setDiskFull(t, true)
	call = snap.send(t, worker)
	process.kill()
	site.startWorker(t)
	expectFailure(t, site.miner, call, "lost the call's input")
}
