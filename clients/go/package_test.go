package clients

// The package's whole life on a provider's machine. `cargo xtask test-package` runs it.

import (
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

const (
	install      = "apt-get install --yes --allow-downgrades "
	stockKeys    = "/var/tmp/filecoin-proof-parameters"
	settingsFile = "/data/zk/cuzk.toml"
	// The machine has neither official keys nor a GPU. A provider needs no setting.
	testSettings = "srs.insecure_params = true\ngpus.devices = ['cpu']\n"
	daemonPid    = "systemctl show --property MainPID --value cuzk"
	socketStart  = "systemctl show --property InvocationID --value cuzk.socket"
)

func TestPackageFromInstallingToRemoving(t *testing.T) {
	if os.Getenv("CUZK_CLEAN_ROOT") == "" {
		t.Skip("`cargo xtask test-package` prepares the packages and the system for this")
	}
	root := bootCleanRoot(t, os.Getenv("CUZK_CLEAN_ROOT"))
	for name, variable := range map[string]string{"/srv/cuzk.deb": "CUZK_DEB", "/srv/cuzk.tar.gz": "CUZK_TARBALL"} {
		content, err := os.ReadFile(os.Getenv(variable))
		check(t, err)
		root.write(name, content)
	}
	root.run("test -z \"$(command -v cargo)$(command -v cc)\"")

	root.run(install + "/srv/cuzk.deb")
	root.run("systemctl is-active cuzk.socket; systemctl is-enabled cuzk")
	root.run("cd /usr/share; ls man/man1/cuzk-params-fetch.1.gz cuzk/alerts.yaml doc/cuzk/docs/provider.md")
	root.run("bash -c '. /usr/share/bash-completion/completions/cuzk; complete -p cuzk'", "_cuzk")
	root.run("cuzk params generate wpost-2k --insecure-params --device cpu --params " + stockKeys)
	root.write(settingsFile, []byte(testSettings))

	client := connect(t, "unix://"+root.path("/run/curio/cuzk.sock"))
	root.run("cuzk request wpost-2k --output /srv/request.json")
	json, err := os.ReadFile(root.path("/srv/request.json"))
	check(t, err)
	request := client.request(t, sample{json: json}, `{"request_id": "last-night"}`)
	proof, err := client.prove(request)
	check(t, err)
	root.write("/srv/proof", proof)
	root.run("cuzk verify /srv/request.json /srv/proof", "accepts")

	t.Log("An upgrade whose doctor misses WinningPoSt's key leaves the daemon alone.")
	root.run("cd /srv; dpkg-deb -R cuzk.deb new; sed -i 's/^Version: .*/&+1/' new/DEBIAN/control; dpkg-deb -Znone -b new")
	pid, socket := root.run(daemonPid), root.run(socketStart)
	root.run(install+"/srv/new.deb", "PROBLEM winning-2k key", "goes on as it was")
	if root.run(daemonPid) != pid {
		t.Fatal("the daemon was restarted")
	}

	t.Log("Every command finds the keys where the default configuration says.")
	root.run("cp -R " + stockKeys + " /srv/keys")
	root.write(settingsFile, []byte(testSettings+"srs.param_cache = '/srv/keys'\nsrs.preload = ['wpost-2k']\n"))
	root.run("export FIL_PROOFS_PARAMETER_CACHE=/srv/none; cd /srv; cuzk params check; "+
		"cuzk prove request.json --output proof; cuzk verify request.json proof", `Keys in "/srv/keys"`, "accepts")

	t.Log("The previous package, and then the newer one, restart the daemon under a Curio that keeps calling.")
	var isDone atomic.Bool
	lost := make(chan error, 1)
	go func() {
		// Curio gives a WindowPoSt five tries in a row.
		var err error
		for failures := 0; failures < 5 && (err != nil || !isDone.Load()); {
			if _, err = client.prove(request); err == nil {
				failures = 0
			} else {
				failures++
			}
		}
		lost <- err
	}()
	for _, name := range []string{"/srv/cuzk.deb", "/srv/new.deb"} {
		root.run(install+name, "restarting cuzk.service")
		before := pid
		if pid = root.run(daemonPid); pid == before || root.run(socketStart) != socket {
			t.Fatalf("%s must restart the daemon and not its socket", name)
		}
	}
	isDone.Store(true)
	check(t, <-lost)

	t.Log("The worker names what keeps systemd from reading its file.")
	for line, cause := range map[string]string{"export MINER_API_INFO=": "`export`", "\ufeffMINER_API_INFO=": "byte-order mark"} {
		root.write("/etc/cuzk/miner.env", []byte(line+"token:/ip4/127.0.0.1/tcp/2345/http\n"))
		root.run("systemctl enable cuzk-lotus-worker.socket cuzk-lotus-worker; systemctl restart cuzk-lotus-worker")
		until(t, "the worker's log has "+cause, func() bool {
			return strings.Contains(root.run("journalctl --unit cuzk-lotus-worker"), cause)
		})
	}

	t.Log("Removing it stops everything, and keeps the keys and the history.")
	root.run("apt-get purge --yes cuzk")
	root.run("test -z \"$(systemctl list-units --no-legend --state active,activating 'cuzk*')\"; test ! -e /usr/bin/cuzk")
	root.run("test -z \"$(find /etc/systemd -name 'cuzk*')\"")
	root.run("ls "+stockKeys+" /srv/keys "+settingsFile, ".params", ".vk")

	t.Log("Beside the unit of another daemon, it starts nothing.")
	root.write("/etc/systemd/system/cuzk.service", []byte("[Service]\nExecStart=/usr/local/bin/cuzk\n"))
	root.run(install+"/srv/new.deb", "nothing was started")
	root.run("if systemctl is-active cuzk.socket; then exit 1; fi")
	root.run("cuzk jobs --last 0", "last-night", "this is the saved history")

	t.Log("The tarball serves too, after the manual's commands.")
	root.run("apt-get purge --yes cuzk; rm /etc/systemd/system/cuzk.service")
	root.run("tar -xf /srv/cuzk.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir")
	root.run("systemctl daemon-reload; systemctl enable cuzk.socket cuzk && systemctl start cuzk.socket")
	root.run("cuzk bench --proofs 1", "through the daemon", "wpost-2k", "the stock verifier")
}
