//! File systems in images of our own, and the faults that can be brought on them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::waiting::eventually;

pub const FILE_SYSTEMS: [&str; 2] = ["ext4", "xfs"];
/// XFS takes little less.
const VOLUME_MEBIBYTES: u64 = 320;

/// Runs `command`, which is split at spaces, with `paths` after it.
fn try_run(command: &str, paths: &[&dyn AsRef<OsStr>]) -> Result<String, String> {
    let mut words = command.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).args(paths).output();
    let output = output.map_err(|error| format!("{command}: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(format!("{command}: {}", text(&output.stderr))),
    }
}

fn run(command: &str, paths: &[&dyn AsRef<OsStr>]) -> String {
    try_run(command, paths).unwrap()
}

/// A mount point under the script's directory.
pub struct Mount(pub PathBuf);

impl Mount {
    fn point() -> Self {
        Self(tempfile::tempdir_in(crate::given::<PathBuf>("RIGS_DIR")).unwrap().keep())
    }

    /// A tmpfs or a ramfs.
    pub fn in_memory(kind: &str) -> Self {
        let mount = Self::point();
        run(&format!("mount -t {kind} rigs"), &[&mount.0]);
        mount
    }

    /// Makes writes to new blocks of this tmpfs fail, or succeed again.
    pub fn set_exhausted(&self, exhausted: bool) {
        // A size below what is in use by then is refused.
        eventually(|| {
            let stat = rustix::fs::statvfs(&self.0).unwrap();
            let used = (stat.f_blocks - stat.f_bfree) * stat.f_frsize;
            let size = if exhausted { used + (256 << 10) } else { 1 << 30 };
            try_run(&format!("mount -o remount,size={size}"), &[&self.0]).is_ok()
        });
    }

    /// A loop device lets go of the file system under it a moment after its own unmount.
    fn unmount(&self) {
        eventually(|| try_run("umount", &[&self.0]).is_ok());
    }
}

impl Drop for Mount {
    /// After a failure, the script cleans up.
    fn drop(&mut self) {
        if !thread::panicking() {
            self.unmount();
        }
    }
}

/// A file system in an image file, on a loop device.
pub struct Volume {
    mount: Mount,
    image: PathBuf,
    sector_bytes: u32,
}

impl Volume {
    fn sized(parent: &Path, kind: &str, sector_bytes: u32, mebibytes: u64) -> Self {
        let image = parent.join("image");
        fs::File::create_new(&image).unwrap().set_len(mebibytes << 20).unwrap();
        match kind {
            "xfs" => run(&format!("mkfs.xfs -q -s size={sector_bytes}"), &[&image]),
            _ => run("mkfs.ext4 -q -b 4096 -E lazy_itable_init=0", &[&image]),
        };
        let volume = Self { mount: Mount::point(), image, sector_bytes };
        volume.attach();
        volume
    }

    pub fn new(parent: &Mount, kind: &str, sector_bytes: u32) -> Self {
        Self::sized(&parent.0, kind, sector_bytes, VOLUME_MEBIBYTES)
    }

    pub fn path(&self) -> &Path {
        &self.mount.0
    }

    fn attach(&self) {
        let device =
            run(&format!("losetup --find --show -b {}", self.sector_bytes), &[&self.image]);
        let mounted = try_run("mount", &[&device, &self.path()]);
        // While it is mounted this only marks the device, which then goes with the mount.
        run("losetup --detach", &[&device]);
        mounted.unwrap();
    }

    /// The mount point, once it is certain to be our image. On a plain directory, a freeze or a
    /// shutdown would hit the file system around it.
    fn verified(&self) -> &Path {
        let device = self.path().metadata().unwrap().dev();
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        let backing =
            fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/loop/backing_file"));
        assert!(
            backing.is_ok_and(|backing| Path::new(backing.trim_end()) == self.image),
            "{} is not a loop mount of {}",
            self.path().display(),
            self.image.display()
        );
        self.path()
    }

    /// Leaves only the free space sparse, so that the journal never lacks a block.
    pub fn allocate_all_but_free_space(&self) {
        run(&format!("fallocate -l {VOLUME_MEBIBYTES}MiB"), &[&self.image]);
        run("fstrim", &[&self.verified()]);
    }

    /// Ends all I/O at once, and writes back nothing.
    fn shut_down(&self) {
        run("xfs_io -x -c shutdown", &[&self.verified()]);
    }

    /// Forgets what the kernel has cached, written or not.
    pub fn remount(&self) {
        self.mount.unmount();
        self.attach();
    }
}

/// A volume whose image lies in another. The outer one's page cache acts as a device's volatile
/// write cache: shutting the inner one down would keep unsynced overwrites.
pub struct Device {
    pub volume: Volume,
    cache: Volume,
    _memory: Mount,
}

impl Device {
    pub fn new(kind: &str, sector_bytes: u32) -> Self {
        let memory = Mount::in_memory("tmpfs");
        let cache = Volume::sized(&memory.0, "ext4", 512, 512);
        let volume = Volume::new(&cache.mount, kind, sector_bytes);
        run("sync -f", &[&cache.path()]);
        Self { volume, cache, _memory: memory }
    }

    /// Cuts the power. `stop` must close every file on the volume, which then comes back.
    pub fn cut_power<T>(&self, stop: impl FnOnce() -> T) -> T {
        self.cache.shut_down();
        let stopped = stop();
        self.volume.mount.unmount();
        self.cache.remount();
        self.volume.attach();
        stopped
    }

    /// Holds every write in flight while `action` runs. If that waits for the device itself, the
    /// device resumes after a while and the rig fails.
    pub fn stalled<T>(&self, action: impl FnOnce() -> T) -> T {
        let path = self.cache.verified();
        thread::scope(|scope| {
            let (done, waiting) = mpsc::channel::<()>();
            run("fsfreeze -f", &[&path]);
            scope.spawn(move || {
                let ended = waiting.recv_timeout(Duration::from_secs(15));
                let stacks = ended.eq(&Err(mpsc::RecvTimeoutError::Timeout)).then(kernel_stacks);
                run("fsfreeze -u", &[&path]);
                assert!(stacks.is_none(), "stuck in the stall:\n{}", stacks.unwrap());
            });
            let outcome = action();
            drop(done);
            outcome
        })
    }
}

/// Sends a file's first page to its device and waits for that, without flushing the device's cache.
pub fn write_back(file: &Path) {
    run("xfs_io -c", &[&"sync_range -w 0 4096", &"-c", &"sync_range -a 0 4096", &file]);
}

/// Where in the kernel each of this process's threads waits.
fn kernel_stacks() -> String {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let files = tasks.flat_map(|task| ["comm", "stack"].map(|name| task.path().join(name)));
    files.filter_map(|file| fs::read_to_string(file).ok()).collect()
}
