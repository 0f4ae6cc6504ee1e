// Package clients tests cuzk with the Go libraries that its callers use. `cargo xtask clients` runs it.
package clients

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// patience only turns a hang into a failure.
const patience = 5 * time.Minute

// shownLogBytes is how much of each log's end a test that fails shows.
const shownLogBytes = 8 << 10

// check ends the test at an error.
func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func until(t *testing.T, awaited string, reached func() bool) {
	t.Helper()
	for start := time.Now(); !reached(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("waited in vain until %s", awaited)
		}
	}
}

// cuzk is the program, with the tests' throw-away keys and on the CPU.
func cuzk(t *testing.T, arguments ...string) *exec.Cmd {
	program, keys := os.Getenv("CUZK"), os.Getenv("CUZK_TEST_KEYS")
	if program == "" || keys == "" {
		t.Fatal("CUZK and CUZK_TEST_KEYS must name the program and a key directory")
	}
	options := []string{"--params", keys, "--insecure-params", "--device", "cpu"}
	command := exec.Command(program, append(arguments, options...)...)
	command.Env = []string{"XDG_STATE_HOME=" + t.TempDir()}
	return command
}

// withKeys gives a command another key directory.
func withKeys(command *exec.Cmd, directory string) *exec.Cmd {
	for index, argument := range command.Args {
		if argument == os.Getenv("CUZK_TEST_KEYS") {
			command.Args[index] = directory
		}
	}
	return command
}

func succeed(t *testing.T, command *exec.Cmd) {
	t.Helper()
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v: %s", command.Args, err, output)
	}
}

// sample is a request in protobuf's JSON form, whose key exists.
type sample struct {
	path string
	json []byte
}

func newSample(t *testing.T, circuit string) sample {
	if cuzk(t, "params", "check", circuit).Run() != nil {
		succeed(t, cuzk(t, "params", "generate", circuit))
	}
	return seededSample(t, circuit, 0)
}

func seededSample(t *testing.T, circuit string, seed int) sample {
	path := filepath.Join(t.TempDir(), circuit+".json")
	succeed(t, cuzk(t, "request", circuit, "--seed", fmt.Sprint(seed), "--output", path))
	json, err := os.ReadFile(path)
	check(t, err)
	return sample{path, json}
}

// accepts returns an error unless the stock Filecoin verifier accepts the proof.
func (s sample) accepts(t *testing.T, proof []byte) error {
	path := filepath.Join(t.TempDir(), "proof")
	if err := os.WriteFile(path, proof, 0o600); err != nil {
		return err
	}
	if output, err := cuzk(t, "verify", s.path, path).CombinedOutput(); err != nil {
		return fmt.Errorf("a wrong proof: %w: %s", err, output)
	}
	return nil
}

func (s sample) verify(t *testing.T, proof []byte) {
	t.Helper()
	check(t, s.accepts(t, proof))
}

// process is a daemon or a worker, which is killed when its test ends.
type process struct {
	command *exec.Cmd
	// ended is closed once outcome is set.
	ended   chan struct{}
	outcome error
	lock    sync.Mutex
	output  strings.Builder
}

// start collects the log of the command, unless that has a place already.
func start(t *testing.T, command *exec.Cmd) *process {
	p := &process{command: command, ended: make(chan struct{})}
	if command.Stderr == nil {
		command.Stdout, command.Stderr = p, p
	}
	check(t, command.Start())
	go func() {
		p.outcome = command.Wait()
		close(p.ended)
	}()
	t.Cleanup(func() {
		p.kill()
		if log := p.log(); t.Failed() {
			t.Logf("%v:\n%s", command.Args, log[max(0, len(log)-shownLogBytes):])
		}
	})
	return p
}

// afterShell makes a command that runs the shell's commands first, in the same process.
func afterShell(prelude string, command *exec.Cmd) *exec.Cmd {
	shell := exec.Command("sh", append([]string{"-c", prelude + `; exec "$@"`, "sh"}, command.Args...)...)
	shell.Env = command.Env
	return shell
}

func (p *process) Write(bytes []byte) (int, error) {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.output.Write(bytes)
}

func (p *process) log() string {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.output.String()
}

func (p *process) hasLogged(words string) bool {
	return strings.Contains(p.log(), words)
}

// logged waits for words in the log, and returns the rest of their line.
func (p *process) logged(t *testing.T, words string) (rest string) {
	t.Helper()
	until(t, "the log has "+words, func() (isWhole bool) {
		_, after, _ := strings.Cut(p.log(), words)
		rest, _, isWhole = strings.Cut(after, "\n")
		return isWhole
	})
	return rest
}

func (p *process) kill() {
	_ = p.command.Process.Kill()
	<-p.ended
}

func (p *process) terminate() {
	_ = p.command.Process.Signal(syscall.SIGTERM)
}

// wait returns an error unless the process ends well.
func (p *process) wait() error {
	select {
	case <-p.ended:
		return p.outcome
	case <-time.After(patience):
		return fmt.Errorf("%v does not end", p.command.Args)
	}
}

func (p *process) stop() error {
	p.terminate()
	return p.wait()
}

// ignoringFileLimit is the prelude of a process whose disk is to fill.
const ignoringFileLimit = "trap '' XFSZ"

// setDiskFull imitates a full disk by the limit on a file's size: files can be made, but take no byte.
func (p *process) setDiskFull(t *testing.T, isFull bool) {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	if isFull {
		limit.Cur = 0
	}
	check(t, unix.Prlimit(p.command.Process.Pid, unix.RLIMIT_FSIZE, &limit, nil))
}

// peakBytes is the most memory that the process has had.
func (p *process) peakBytes(t *testing.T) (bytes int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	check(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &bytes)
	check(t, err)
	return bytes << 10
}

// heldSocket is a listener that outlives the processes that serve it, as a socket unit of systemd is.
type heldSocket struct {
	address string
	file    *os.File
}

func holdSocket(t *testing.T, network, address string) heldSocket {
	listener, err := net.Listen(network, address)
	check(t, err)
	file, err := listener.(interface{ File() (*os.File, error) }).File()
	check(t, err)
	t.Cleanup(func() { _ = errors.Join(file.Close(), listener.Close()) })
	return heldSocket{listener.Addr().String(), file}
}

func (s heldSocket) activate(t *testing.T, command *exec.Cmd) *process {
	shell := afterShell(ignoringFileLimit+"; export LISTEN_PID=$$ LISTEN_FDS=1", command)
	shell.ExtraFiles = []*os.File{s.file}
	return start(t, shell)
}

// socketPath is short enough for a Unix socket, which a path with the test's name is not.
func socketPath(t *testing.T) string {
	directory, err := os.MkdirTemp("", "cuzk")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	return filepath.Join(directory, "socket")
}

// serve uses the derived keys that the Rust tests have left, because they make the long proofs faster.
// The settings are lines of dotted keys.
func serve(t *testing.T, listen string, settings ...string) *exec.Cmd {
	path := filepath.Join(t.TempDir(), "cuzk.toml")
	check(t, os.WriteFile(path, []byte(strings.Join(settings, "\n")), 0o600))
	return cuzk(t, "serve", "--config", path, "--listen", listen, "--derived", os.Getenv("CUZK_TEST_KEYS"))
}

// startDaemon returns the daemon and its address once it serves.
func startDaemon(t *testing.T, listen string) (*process, string) {
	daemon := start(t, serve(t, listen))
	daemon.logged(t, "serving")
	return daemon, daemon.logged(t, "listening for gRPC on ")
}
