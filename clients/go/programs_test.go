// Package clients tests cuzk with the Go libraries that its callers use. `cargo xtask clients` runs it.
package clients

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience only turns a hang into a failure.
const patience = 10 * time.Minute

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
	path := filepath.Join(t.TempDir(), circuit+".json")
	succeed(t, cuzk(t, "request", circuit, "--output", path))
	json, err := os.ReadFile(path)
	check(t, err)
	return sample{path, json}
}

// verify ends the test unless the stock Filecoin verifier accepts the proof.
func (s sample) verify(t *testing.T, proof []byte) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "proof")
	check(t, os.WriteFile(path, proof, 0o600))
	succeed(t, cuzk(t, "verify", s.path, path))
}

// process is a daemon or a worker, which is killed when its test ends.
type process struct {
	command *exec.Cmd
	logPath string
}

func start(t *testing.T, command *exec.Cmd) *process {
	log, err := os.CreateTemp(t.TempDir(), "log")
	check(t, err)
	defer log.Close()
	command.Stdout, command.Stderr = log, log
	check(t, command.Start())
	p := &process{command, log.Name()}
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("%v:\n%s", command.Args, p.log())
		}
	})
	return p
}

func (p *process) log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return fmt.Sprint(err)
	}
	return string(text)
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
	_ = p.command.Wait()
}

// stop sends SIGTERM, and returns an error unless the process then ends well.
func (p *process) stop() error {
	if err := p.command.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return p.command.Wait()
}

// socketPath is short enough for a Unix socket, which a path with the test's name is not.
func socketPath(t *testing.T) string {
	directory, err := os.MkdirTemp("", "cuzk")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	return filepath.Join(directory, "socket")
}

// serve uses the derived keys that the Rust tests have left, because they make the long proofs faster.
func serve(t *testing.T, listen string) *exec.Cmd {
	keys := os.Getenv("CUZK_TEST_KEYS")
	return cuzk(t, "serve", "--config", os.DevNull, "--listen", listen, "--derived", keys)
}

// startDaemon returns the daemon and its address once it serves.
func startDaemon(t *testing.T, listen string) (*process, string) {
	daemon := start(t, serve(t, listen))
	daemon.logged(t, "serving")
	return daemon, daemon.logged(t, "listening for gRPC on ")
}
