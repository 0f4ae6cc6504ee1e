package clients

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// cleanRoot is a fresh Debian whose own systemd runs in a container without a network.
type cleanRoot struct {
	t *testing.T
	// init is the id that its systemd has outside the container.
	init string
}

// bootCleanRoot unpacks the system from a tar archive. It is halted and removed when the test ends.
func bootCleanRoot(t *testing.T, archive string) cleanRoot {
	if os.Geteuid() != 0 {
		t.Fatal("only root can boot a container")
	}
	directory := filepath.Join(t.TempDir(), fmt.Sprint("cuzk-", os.Getpid()))
	check(t, os.Mkdir(directory, 0o755))
	succeed(t, exec.Command("tar", "-xf", archive, "-C", directory))
	// With these options it needs no systemd on the host.
	nspawn := start(t, exec.Command("systemd-nspawn", "--register=no", "--keep-unit", "--link-journal=no",
		"--private-network", "--console=pipe", "--directory", directory, "--boot"))
	t.Cleanup(func() { _ = nspawn.stop() })

	root := cleanRoot{t: t}
	until(t, "systemd has booted", func() bool {
		select {
		case <-nspawn.ended:
			t.Fatalf("systemd-nspawn has ended: %v", nspawn.outcome)
		default:
		}
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", nspawn.command.Process.Pid))
		root.init = strings.TrimSpace(string(children))
		// Until the child has become systemd, it may still have the host's files.
		if name, _ := os.ReadFile("/proc/" + root.init + "/comm"); string(name) != "systemd\n" {
			return false
		}
		state, _ := root.try("systemctl is-system-running")
		return state == "running" || state == "degraded"
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(root.try("journalctl --lines 60 --unit 'cuzk*'"))
		}
	})
	return root
}

// path is where the test finds a file of the container.
func (r cleanRoot) path(name string) string {
	return "/proc/" + r.init + "/root" + name
}

func (r cleanRoot) write(name string, content []byte) {
	r.t.Helper()
	check(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	check(r.t, os.WriteFile(r.path(name), content, 0o644))
}

// try runs a script as the container's root, and returns all that it has printed.
func (r cleanRoot) try(script string) (string, error) {
	command := exec.Command("nsenter", "--all", "--target", r.init, "sh", "-ec", script)
	command.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "DEBIAN_FRONTEND=noninteractive"}
	output, err := command.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// run ends the test unless the script succeeds and prints all these words.
func (r cleanRoot) run(script string, words ...string) string {
	r.t.Helper()
	output, err := r.try(script)
	if err != nil {
		r.t.Fatalf("%s: %v:\n%s", script, err, output)
	}
	for _, word := range words {
		if !strings.Contains(output, word) {
			r.t.Fatalf("%s does not print %q:\n%s", script, word, output)
		}
	}
	return output
}
