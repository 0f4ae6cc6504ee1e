package clients

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// postSite is a site whose daemon runs, and whose worker has registered for both PoSts.
type postSite struct {
	site
	*storage
	daemonProcess, worker *process
	window, winning       *workerClient
}

func (s *postSite) startDaemon(t *testing.T) {
	s.daemonProcess = start(t, serve(t, s.daemon, "srs.preload = ['wpost-2k', 'winning-2k']"))
	s.daemonProcess.logged(t, "serving")
}

func newPostSite(t *testing.T, copies map[uint64][]string, flags ...string) *postSite {
	newSample(t, "wpost-2k")
	newSample(t, "winning-2k")
	s := &postSite{site: newSite(t)}
	s.storage = s.store(t, copies)
	s.flags = append(flags, "--tasks", "seal,window-post,winning-post")
	s.startDaemon(t)
	s.worker = start(t, s.workerCommand(t, workerToken))
	t.Cleanup(func() {
		if s.worker.hasLogged("secret") {
			t.Error("the worker has logged a token")
		}
	})
	s.awaitRegistrations(t)
	return s
}

// awaitRegistrations sorts three sessions into the miner's schedulers, by the tasks that each names.
func (s *postSite) awaitRegistrations(t *testing.T) {
	byTasks, sessions := map[string]*workerClient{}, map[string]bool{}
	for range 3 {
		_, worker := s.nextWorker(t)
		tasks, tasksErr := worker.TaskTypes(t.Context())
		session, sessionErr := worker.Session(t.Context())
		info, infoErr := worker.Info(t.Context())
		check(t, errors.Join(tasksErr, sessionErr, infoErr))
		for task := range tasks {
			if info.Resources.Resources[task][sealType2KiB].MaxConcurrent == 0 {
				t.Errorf("%s has no slots", task)
			}
		}
		byTasks[strings.Join(slices.Sorted(maps.Keys(tasks)), " ")] = worker
		sessions[session.String()] = true
	}
	s.window, s.winning = byTasks[windowPostTask], byTasks[winningPostTask]
	if len(sessions) != 3 || s.window == nil || s.winning == nil || byTasks[commit2Task+" "+updateTask] == nil {
		t.Fatalf("the sessions %v have the tasks %v", sessions, byTasks)
	}
}

func (s *postSite) callWindow(ctx context.Context, index int, sectors []sectorChallenge) (windowPostResult, error) {
	return s.window.GenerateWindowPoSt(ctx, windowPostType2KiB, minerNumber, sectors, index, s.Randomness)
}

func (s *postSite) callWinning(ctx context.Context, number uint64) ([]postProof, error) {
	sectors := s.challenge(winningPostType2KiB, number)
	return s.winning.GenerateWinningPoSt(ctx, winningPostType2KiB, minerNumber, sectors, s.Randomness)
}

func (s *postSite) expectWinningPost(t *testing.T, number uint64) {
	t.Helper()
	proofs, err := s.callWinning(t.Context(), number)
	check(t, err)
	s.verify(t, proofs[0], 0, number)
}

// proveBatch sends all partitions at once, as the miner does. It verifies their proofs, and returns the
// sectors that are skipped.
func (s *postSite) proveBatch(t *testing.T, sectors []sectorChallenge) (skipped []uint64) {
	partitions := slices.Collect(slices.Chunk(sectors, 2))
	results, failures := make([]windowPostResult, len(partitions)), make([]error, len(partitions))
	var calls sync.WaitGroup
	for index, partition := range partitions {
		calls.Go(func() { results[index], failures[index] = s.callWindow(t.Context(), index, partition) })
	}
	calls.Wait()
	check(t, errors.Join(failures...))
	for index, result := range results {
		var numbers []uint64
		for _, sector := range partitions[index] {
			numbers = append(numbers, sector.SectorNumber)
		}
		if len(result.Skipped) == 0 {
			s.verify(t, result.PoStProofs, index, numbers...)
		}
		for _, id := range result.Skipped {
			if id.Miner != minerNumber || result.PoStProofs.ProofBytes != nil {
				t.Errorf("a wrong answer with skipped sectors: %v", result)
			}
			skipped = append(skipped, id.Number)
		}
	}
	return skipped
}

func expectError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("%v is not an error with %q", err, words)
	}
}

func untilSession(t *testing.T, worker *workerClient, works bool) {
	t.Helper()
	until(t, "Session turns", func() bool {
		_, err := worker.Session(t.Context())
		return (err == nil) == works
	})
}

func TestOneRoundNamesEveryBadSectorAndTheNextProvesTheRest(t *testing.T) {
	t.Parallel()
	s := newPostSite(t, map[uint64][]string{
		3: {missing}, 4: {damaged}, 5: {}, 6: {hanging}, 7: {misnamed, endless, foreign},
		8: {missing, hanging, foreign, intact},
	}, "--sector-timeout", "8s")
	sectors := s.challenge(windowPostType2KiB, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
	// Sector 9 is intact, but the chain has another CommR for it.
	sectors[8].SealedCID = sectors[0].SealedCID
	if skipped := s.proveBatch(t, sectors); !slices.Equal(skipped, []uint64{3, 4, 5, 6, 7, 9}) {
		t.Fatalf("skipped %v", skipped)
	}
	if skipped := s.proveBatch(t, s.challenge(windowPostType2KiB, 1, 2, 8, 10)); skipped != nil {
		t.Fatalf("skipped %v", skipped)
	}

	short, err := s.callWindow(t.Context(), 1, s.challenge(windowPostType2KiB, 2, 2))
	check(t, err)
	s.verify(t, short.PoStProofs, 1, 2)
	s.expectWinningPost(t, 2)
	for number, reason := range map[uint64]string{3: "sector not found", 4: "finds its vanilla proof wrong"} {
		_, err := s.callWinning(t.Context(), number)
		expectError(t, err, reason)
	}
	_, err = s.callWindow(t.Context(), 0, nil)
	expectError(t, err, "lists no sector")
}

func TestWinningPostPassesWindowPostsThatHangInItsStorage(t *testing.T) {
	t.Parallel()
	s := newPostSite(t, map[uint64][]string{1: {hanging}, 3: {hanging}})
	ctx, hangUp := context.WithCancel(t.Context())
	for index := range 40 {
		go func() { _, _ = s.callWindow(ctx, index, s.challenge(windowPostType2KiB, 1, 3)) }()
	}
	until(t, "all reads of that place hang", func() bool { return s.countHanging(0) == 64 })
	go func() { _, _ = s.callWinning(ctx, 1) }()
	until(t, "WinningPoSt reads there too", func() bool { return s.countHanging(0) == 65 })
	s.expectWinningPost(t, 2)
	hangUp()
	until(t, "the reads have ended", func() bool { return s.countHanging(0) == 0 })
	if s.worker.hasLogged("no answer within 2m") {
		t.Fatal("the reads have ended by their time limit, and not with their calls")
	}
}

func TestTheMinerGetsItsPostsBackWhileTheDaemonCannotProve(t *testing.T) {
	t.Parallel()
	s := newPostSite(t, nil, "--post-timeout", "4m")
	check(t, s.daemonProcess.command.Process.Signal(syscall.SIGSTOP))
	_, err := s.callWindow(t.Context(), 0, s.challenge(windowPostType2KiB, 1))
	expectError(t, err, "the daemon does not answer")
	untilSession(t, s.window, false)
	untilSession(t, s.winning, false)
	s.daemonProcess.kill()

	// This daemon has the key of only one of them.
	keys := t.TempDir()
	succeed(t, withKeys(cuzk(t, "params", "generate", "wpost-2k"), keys))
	partial := start(t, withKeys(serve(t, s.daemon), keys))
	untilSession(t, s.window, true)
	s.worker.logged(t, "cannot prove winning-2k")
	untilSession(t, s.winning, false)
	partial.kill()

	s.startDaemon(t)
	untilSession(t, s.winning, true)
	s.miner.stop()
	s.listen(t)
	s.awaitRegistrations(t)
	s.expectWinningPost(t, 1)
}

func TestAStoppingWorkerProvesUntilTheMinerHasSeenItsSessionsFail(t *testing.T) {
	t.Parallel()
	s := newPostSite(t, map[uint64][]string{1: {hanging, intact}}, "--sector-timeout", "8s")
	answered := make(chan []uint64, 1)
	go func() { answered <- s.proveBatch(t, s.challenge(windowPostType2KiB, 1, 2)) }()
	until(t, "the read hangs", func() bool { return s.countHanging(0) == 1 })
	s.worker.terminate()
	s.worker.logged(t, "draining")
	s.expectWinningPost(t, 2)
	if skipped := receive(t, answered); skipped != nil {
		t.Fatalf("skipped %v", skipped)
	}
	for _, session := range []*workerClient{s.window, s.winning} {
		var err error
		until(t, "Session fails", func() bool {
			_, err = session.Session(t.Context())
			return err != nil
		})
		expectError(t, err, "the worker is stopping")
	}
	check(t, s.worker.wait())
}

func TestTheDoctorReadsASectorThroughTheMiner(t *testing.T) {
	t.Parallel()
	newSample(t, "wpost-2k")
	site := newSite(t)
	for state, words := range map[string]string{intact: "read sector 1 from http://", missing: "sector not found"} {
		site.store(t, map[uint64][]string{1: {state}})
		doctor := cuzk(t, "doctor", "wpost-2k", "--config", os.DevNull, "--listen", site.daemon)
		doctor.Env = append(doctor.Env, site.apiInfo(workerToken))
		if output, err := doctor.CombinedOutput(); err != nil || !strings.Contains(string(output), words) {
			t.Fatalf("%v: %s", err, output)
		}
	}
}
