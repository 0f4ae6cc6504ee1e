//! `cargo xtask package`: a .deb and a tarball for providers, which hold the same tree.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::old_glibc::{OldGlibc, TRIPLE};
use crate::tools::{self, cargo, from_conda_forge, root, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The last CUDA 12 knows sm_120, and its runtime works from driver 525. The C++ compiler has the old
/// glibc's headers, since newer ones call functions that it lacks.
const TOOLKIT: &str = "cuda-version=12.9 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-static \
    cuda-cudart-dev cuda-cccl gxx_impl_linux-64=14 sysroot_linux-64=2.28";
const UNITS: &str = "cuzk.service cuzk.socket cuzk-lotus-worker.service cuzk-lotus-worker.socket";
/// The manual, and the files that it links to.
const MANUAL: &str = "README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT docs deploy \
    cuzk-daemon/cuzk.example.toml cuzk-client/proto/cuzk.proto cuzk-client/examples cuzk-core/examples";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/cuzk"),
    ("fish", "share/fish/vendor_completions.d/cuzk.fish"),
    ("zsh", "share/zsh/site-functions/_cuzk"),
];

/// Builds the program for every architecture, whatever toolkit and settings this machine has.
pub fn release() -> Result<()> {
    let glibc = OldGlibc::install()?;
    let toolkit = from_conda_forge("tools-package", TOOLKIT)?;
    run(cargo("build")
        .args([
            "--release",
            "--locked",
            "-p",
            "cuzk-daemon",
            "--features=cuda",
        ])
        .env("NVCC", toolkit.join("bin/nvcc"))
        .env("CXX", toolkit.join(format!("bin/{TRIPLE}-g++")))
        .env("CUZK_LINK_ARGS", glibc.link_arguments()?)
        .env_remove("CUZK_CUDA_ARCH")
        .env_remove("CUZK_CUDA_PTX")
        .env_remove("CUZK_CUDA_UNOPTIMIZED"))?;
    let program = tools::target_directory()?.join("release/cuzk");
    let Packages { deb, tarball } = pack(&program, &glibc, &root().join("dist"))?;
    println!("wrote {deb:?} and {tarball:?}");
    Ok(())
}

pub struct Packages {
    pub deb: PathBuf,
    pub tarball: PathBuf,
}

pub fn pack(program: &Path, glibc: &OldGlibc, destination: &Path) -> Result<Packages> {
    glibc.check(program)?;
    fs::create_dir_all(destination)?;
    let scratch = tempfile::tempdir_in(destination)?;
    let tree = scratch.path().join("usr");
    fill(&tree, program)?;

    write_units(&tree, "/usr/local")?;
    run(Command::new("chmod")
        .args(["-R", "u+w,go=u-w"])
        .arg(scratch.path()))?;
    let name = format!("cuzk-{VERSION}-x86_64-linux");
    let tarball = destination.join(format!("{name}.tar.gz"));
    run(Command::new("tar")
        .args([
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            "--sort=name",
            "-czf",
        ])
        .arg(&tarball)
        .arg(format!("--transform=s,^usr,{name},"))
        .arg("-C")
        .args([scratch.path(), Path::new("usr")]))?;

    write_units(&tree, "/usr")?;
    // Debian's zsh looks in site-functions only under /usr/local.
    let zsh = tree.join("share/zsh");
    fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;
    fs::create_dir_all(scratch.path().join("etc/cuzk"))?;
    write_control_files(scratch.path())?;
    run(Command::new("chmod")
        .args(["-R", "u+w,go=u-w"])
        .arg(scratch.path()))?;
    let deb = destination.join(format!("cuzk_{VERSION}_amd64.deb"));
    // The dpkg of Debian 10 and 11 reads no zstd, which is Ubuntu's default.
    run(Command::new("dpkg-deb")
        .args(["--build", "--root-owner-group", "-Zgzip"])
        .args([scratch.path(), &deb]))?;
    Ok(Packages { deb, tarball })
}

/// Makes the directory of a file, and returns the file's path.
fn place(tree: &Path, name: &str) -> Result<PathBuf> {
    let path = tree.join(name);
    fs::create_dir_all(path.parent().unwrap_or(tree))?;
    Ok(path)
}

/// Writes all that does not depend on where the tree is installed.
fn fill(tree: &Path, program: &Path) -> Result<()> {
    run(Command::new("strip")
        .arg(program)
        .arg("-o")
        .arg(place(tree, "bin/cuzk")?))?;
    for (shell, name) in COMPLETIONS {
        let script = File::create(place(tree, name)?)?;
        run(Command::new(program)
            .args(["completions", shell])
            .stdout(script))?;
    }
    let (pages, manual) = (tree.join("share/man/man1"), tree.join("share/doc/cuzk"));
    [&pages, &manual]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    run(Command::new(program).arg("man-pages").arg(&pages))?;
    run(Command::new("gzip").arg("-9nr").arg(pages))?;
    run(Command::new("cp")
        .current_dir(root())
        .args(["-R", "--parents"])
        .args(MANUAL.split_whitespace())
        .arg(manual))?;
    // Some systems install nothing of share/doc.
    for name in ["alerts.yaml", "grafana-dashboard.json"] {
        let copy = place(tree, &format!("share/cuzk/{name}"))?;
        fs::copy(root().join("deploy").join(name), copy)?;
    }
    Ok(())
}

fn write_units(tree: &Path, prefix: &str) -> Result<()> {
    for name in UNITS.split(' ') {
        let unit = fs::read_to_string(root().join("deploy").join(name))?;
        let unit = unit.replace("/usr/local/bin/cuzk", &format!("{prefix}/bin/cuzk"));
        fs::write(place(tree, &format!("lib/systemd/system/{name}"))?, unit)?;
    }
    Ok(())
}

fn write_control_files(package: &Path) -> Result<()> {
    let sources = root().join("deploy/debian");
    let control = fs::read_to_string(sources.join("control"))?;
    fs::write(
        place(package, "DEBIAN/control")?,
        control.replace("@VERSION@", VERSION),
    )?;
    for name in ["postinst", "prerm", "postrm"] {
        let script = package.join("DEBIAN").join(name);
        fs::copy(sources.join(name), &script)?;
        fs::set_permissions(script, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}
