package clients

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
)

// task is a sample, as the miner has it.
type task struct {
	sample
	SealType      sealType `json:"registered_proof"`
	Miner         uint64   `json:"miner_id"`
	Sector        uint64   `json:"sector_number"`
	Envelope      []byte   `json:"vanilla_proof"`
	VanillaProofs [][]byte `json:"vanilla_proofs"`
	CommROld      []byte   `json:"comm_r_old"`
	CommRNew      []byte   `json:"comm_r_new"`
	CommDNew      []byte   `json:"comm_d_new"`
}

func newTask(t *testing.T, circuit string) task {
	return taskOf(t, newSample(t, circuit))
}

func taskOf(t *testing.T, s sample) task {
	result := task{sample: s}
	check(t, json.Unmarshal(result.json, &result))
	return result
}

func (k task) ref(proofType sealType) sectorRef {
	return sectorRef{ID: sectorID{Miner: k.Miner, Number: k.Sector}, ProofType: proofType}
}

func (k task) taskType() string {
	if k.Envelope != nil {
		return commit2Task
	}
	return updateTask
}

// dispatch sends the task as a Commit2 or a ProveReplicaUpdate2.
func (k task) dispatch(ctx context.Context, worker *workerClient) (callID, error) {
	if k.taskType() == commit2Task {
		var envelope struct{ Phase1Out []byte }
		if err := json.Unmarshal(k.Envelope, &envelope); err != nil {
			return callID{}, err
		}
		return worker.SealCommit2(ctx, k.ref(k.SealType), envelope.Phase1Out)
	}
	link := func(codec, hash uint64, commitment []byte) cid.Cid {
		// Encode has no failing case.
		encoded, _ := multihash.Encode(commitment, hash)
		return cid.NewCidV1(codec, encoded)
	}
	return worker.ProveReplicaUpdate2(ctx, k.ref(sealType2KiB),
		link(cid.FilCommitmentSealed, multihash.POSEIDON_BLS12_381_A1_FC1, k.CommROld),
		link(cid.FilCommitmentSealed, multihash.POSEIDON_BLS12_381_A1_FC1, k.CommRNew),
		link(cid.FilCommitmentUnsealed, multihash.SHA2_256_TRUNC254_PADDED, k.CommDNew),
		k.VanillaProofs)
}

func (k task) send(t *testing.T, worker *workerClient) callID {
	t.Helper()
	call, err := k.dispatch(t.Context(), worker)
	check(t, err)
	return call
}

// expectProof waits for the miner's next result, which must be this call's valid proof.
func (k task) expectProof(t *testing.T, m *miner, call callID) {
	t.Helper()
	got := receive(t, m.results)
	if got.call != call || got.err != nil {
		t.Fatalf("%v is not the proof of %v", got, call)
	}
	k.verify(t, got.proof)
}

func expectFailure(t *testing.T, m *miner, call callID, reason string) {
	t.Helper()
	got := receive(t, m.results)
	if got.call != call || got.err == nil || !strings.Contains(got.err.Message, reason) {
		t.Fatalf("%v is not the failure of %v for %q", got, call, reason)
	}
}

// site is a miner, and the places of a worker's calls and of a daemon, neither of which runs yet.
type site struct {
	*miner
	state         string
	daemon        string
	workerAddress string
	// flags are the worker's further arguments.
	flags []string
}

func newSite(t *testing.T) site {
	return site{miner: startMiner(t), state: t.TempDir(), daemon: "unix://" + socketPath(t), workerAddress: "127.0.0.1:0"}
}

func (s site) workerCommand(t *testing.T, token string) *exec.Cmd {
	arguments := []string{"lotus-worker", "--listen", s.workerAddress, "--state", s.state, "--remote", s.daemon}
	command := cuzk(t, append(arguments, s.flags...)...)
	command.Env = append(command.Env, s.apiInfo(token), "RUST_LOG=trace,h2=off")
	return command
}

// startWorker returns once the worker has registered. No worker may ever log a token.
func (s site) startWorker(t *testing.T) (*process, string, *workerClient) {
	for len(s.registrations) > 0 {
		<-s.registrations
	}
	process := start(t, afterShell(ignoringFileLimit, s.workerCommand(t, workerToken)))
	t.Cleanup(func() {
		if process.hasLogged("secret") {
			t.Error("the worker has logged a token")
		}
	})
	url, worker := s.nextWorker(t)
	return process, url, worker
}

func (s site) storedCalls(t *testing.T) []string {
	paths, err := filepath.Glob(filepath.Join(s.state, "*.call"))
	check(t, err)
	return paths
}

func TestLotusGetsBothProofs(t *testing.T) {
	porep, snap := newTask(t, "porep-2k"), newTask(t, "snap-2k")
	t.Parallel()
	site := newSite(t)
	startDaemon(t, site.daemon)
	process, _, worker := site.startWorker(t)

	types, err := worker.TaskTypes(t.Context())
	check(t, err)
	info, err := worker.Info(t.Context())
	check(t, err)
	for _, taskType := range []string{commit2Task, updateTask} {
		if _, isTaken := types[taskType]; !isTaken || len(types) != 2 {
			t.Errorf("the worker takes %v", types)
		}
		for proofType := range sealType(20) {
			needs := info.Resources.Resources[taskType][proofType]
			if needs.MaxConcurrent != 4 || 8*needs.MaxMemory > info.Resources.MemPhysical || 8*needs.GPUUtilization > 1 {
				t.Errorf("%s of type %d needs %+v of %+v", taskType, proofType, needs, info.Resources)
			}
		}
	}

	// A bad task is accepted too, and fails through its result.
	bad := snap
	bad.CommRNew = snap.CommROld
	expectFailure(t, site.miner, bad.send(t, worker), "comm_r_new")
	call, err := worker.SealCommit2(t.Context(), porep.ref(99), nil)
	check(t, err)
	expectFailure(t, site.miner, call, "99 is no seal proof type")
	snap.expectProof(t, site.miner, snap.send(t, worker))

	// SIGTERM makes it ask for no more tasks, and finish those that it has.
	call = porep.send(t, worker)
	stopped := make(chan error)
	go func() { stopped <- process.stop() }()
	until(t, "the worker takes no tasks", func() bool {
		types, err := worker.TaskTypes(t.Context())
		return err == nil && len(types) == 0
	})
	porep.expectProof(t, site.miner, call)
	check(t, receive(t, stopped))
	if left := site.storedCalls(t); len(left) > 0 {
		t.Errorf("delivered calls are left: %v", left)
	}
}

func TestACallOutlivesTheWorkerTheDaemonAndTheMinerAtEveryPoint(t *testing.T) {
	snap := newTask(t, "snap-2k")
	site := newSite(t)

	// The worker is killed as soon as it has answered, and there is no daemon yet.
	process, _, worker := site.startWorker(t)
	call := snap.send(t, worker)
	process.kill()

	// The daemon is killed while it proves, and then the worker.
	process, _, _ = site.startWorker(t)
	daemon, _ := startDaemon(t, site.daemon)
	daemon.logged(t, "admitted")
	daemon.kill()
	daemon, _ = startDaemon(t, site.daemon)
	daemon.logged(t, "admitted")
	process.kill()
	daemon.logged(t, "cancelled")

	// The miner restarts while the proof is made, and then does not take it.
	process, _, _ = site.startWorker(t)
	site.refusesResults.Store(true)
	site.stop()
	process.logged(t, "cannot reach the miner")
	site.listen(t)
	site.nextWorker(t)
	until(t, "the result is offered again", func() bool { return site.refused.Load() >= 2 })

	// The worker is killed with the proof in hand, which it then delivers without any daemon.
	process.kill()
	daemon.kill()
	site.refusesResults.Store(false)
	site.startWorker(t)
	snap.expectProof(t, site.miner, call)
	until(t, "the call is removed", func() bool { return len(site.storedCalls(t)) == 0 })
}

func TestADamagedCallFailsSoThatTheMinerDoesNotWaitForEver(t *testing.T) {
	site := newSite(t)
	process, _, worker := site.startWorker(t)
	call := newTask(t, "snap-2k").send(t, worker)
	process.kill()
	check(t, os.Truncate(site.storedCalls(t)[0], 100))
	site.startWorker(t)
	expectFailure(t, site.miner, call, "its file is damaged")
}

func TestOnlyAnAdminTokenAndABodyWithinTheLimitAreServed(t *testing.T) {
	site := newSite(t)
	_, address, _ := site.startWorker(t)
	parsed, err := url.Parse(address)
	check(t, err)
	for _, c := range []struct {
		token  string
		length int
		status int
	}{
		{"", 0, http.StatusUnauthorized},
		{"unknown.secret", 0, http.StatusUnauthorized},
		{readerToken, 0, http.StatusUnauthorized},
		{minerToken, 1<<30 + 1, http.StatusRequestEntityTooLarge},
		{minerToken, 0, http.StatusBadRequest},
	} {
		connection, err := net.Dial("tcp", parsed.Host)
		check(t, err)
		defer connection.Close()
		const head = "POST /rpc/v0 HTTP/1.1\r\nHost: worker\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n"
		_, err = fmt.Fprintf(connection, head, c.token, c.length)
		check(t, err)
		reply, err := http.ReadResponse(bufio.NewReader(connection), nil)
		check(t, err)
		if reply.StatusCode != c.status {
			t.Errorf("%+v got %s", c, reply.Status)
		}
	}
}

func TestTheDoctorAndTheWorkerNameWhatIsWrongWithTheMiner(t *testing.T) {
	newSample(t, "wpost-2k")
	site := newSite(t)
	expect := func(command *exec.Cmd, succeeds bool, words string) {
		t.Helper()
		output, err := command.CombinedOutput()
		if text := string(output); (err == nil) != succeeds || !strings.Contains(text, words) || strings.Contains(text, "secret") {
			t.Errorf("%q is not in the outcome of %v: %v: %s", words, command.Args, err, text)
		}
	}
	doctor := func(token string) *exec.Cmd {
		command := cuzk(t, "doctor", "wpost-2k", "--config", os.DevNull, "--listen", site.daemon)
		command.Env = append(command.Env, site.apiInfo(token))
		return command
	}
	expect(doctor(workerToken), true, "lotus-miner: f01000 at http://"+site.address)
	for token, words := range map[string]string{"unknown.secret": "rejects the token", readerToken: "`admin`"} {
		expect(doctor(token), false, words)
		expect(site.workerCommand(t, token), false, words)
	}
	site.version.Add(1 << 8)
	expect(doctor(workerToken), false, "API version 1.6.0")
	site.stop()
	expect(doctor(workerToken), false, "cannot reach the miner")
}
