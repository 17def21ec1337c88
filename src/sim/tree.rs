//! Directories, whose entries are durable only once their own directory is synced.
//!
//! A rename within a directory is one change. One between directories is two, and a power cut can
//! keep either, as on a file system without a journal.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use rustix::io::Errno;

use super::content::Content;

pub type Inode = usize;

struct Change {
    removed: Option<String>,
    added: Option<(String, Inode)>,
}

impl Change {
    fn apply(&self, entries: &mut BTreeMap<String, Inode>) {
        if let Some(name) = &self.removed {
            entries.remove(name);
        }
        entries.extend(self.added.clone());
    }
}

#[derive(Default)]
pub struct Directory {
    pub entries: BTreeMap<String, Inode>,
    durable: BTreeMap<String, Inode>,
    unsynced: Vec<Change>,
}

impl Directory {
    fn change(&mut self, removed: Option<&str>, added: Option<(&str, Inode)>) {
        let added = added.map(|(name, inode)| (name.to_owned(), inode));
        let change = Change { removed: removed.map(str::to_owned), added };
        change.apply(&mut self.entries);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.durable));
    }
}

pub enum Node {
    File(Content),
    Directory(Directory),
}

/// Every node that was ever made. The first is the root.
pub struct Tree(Vec<Node>);

fn split(path: &Path) -> (&str, &str) {
    text(path).rsplit_once('/').expect("paths are absolute")
}

fn text(path: &Path) -> &str {
    path.to_str().expect("paths are text")
}

impl Tree {
    pub fn new() -> Self {
        Self(vec![Node::Directory(Directory::default())])
    }

    fn walk(&self, path: &str) -> io::Result<Inode> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(0, |inode, name| match &self.0[inode] {
            Node::Directory(dir) => dir.entries.get(name).copied().ok_or(Errno::NOENT.into()),
            Node::File(_) => Err(Errno::NOTDIR.into()),
        })
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        self.walk(text(path))
    }

    pub fn node(&self, inode: Inode) -> &Node {
        &self.0[inode]
    }

    pub fn file(&mut self, inode: Inode) -> &mut Content {
        match &mut self.0[inode] {
            Node::File(content) => content,
            Node::Directory(_) => panic!("a directory is used as a file"),
        }
    }

    fn directory_at(&mut self, path: &str) -> io::Result<&mut Directory> {
        let inode = self.walk(path)?;
        match &mut self.0[inode] {
            Node::Directory(dir) => Ok(dir),
            Node::File(_) => Err(Errno::NOTDIR.into()),
        }
    }

    pub fn directory(&mut self, path: &Path) -> io::Result<&mut Directory> {
        self.directory_at(text(path))
    }

    pub fn create(&mut self, path: &Path, node: Node) -> io::Result<Inode> {
        let ((parent, name), inode) = (split(path), self.0.len());
        self.directory_at(parent)?.change(None, Some((name, inode)));
        self.0.push(node);
        Ok(inode)
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let inode = self.find(from)?;
        let ((old_parent, old), (parent, name)) = (split(from), split(to));
        let within = old_parent == parent;
        self.directory_at(parent)?.change(within.then_some(old), Some((name, inode)));
        if within { Ok(()) } else { self.remove(from) }
    }

    /// Removes a name, after all that is under it.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        if let Node::Directory(dir) = self.node(self.find(path)?) {
            let names: Vec<String> = dir.entries.keys().cloned().collect();
            names.iter().try_for_each(|name| self.remove(&path.join(name)))?;
        }
        let (parent, name) = split(path);
        self.directory_at(parent).map(|dir| dir.change(Some(name), None))
    }

    pub fn sync_all(&mut self) {
        for node in &mut self.0 {
            match node {
                Node::File(content) => content.sync(u64::MAX),
                Node::Directory(dir) => dir.sync(),
            }
        }
    }

    /// Keeps what `survives` picks of all that is unsynced under `inode`.
    pub fn cut_power(&mut self, inode: Inode, survives: &mut impl FnMut() -> bool) {
        match &mut self.0[inode] {
            Node::File(content) => content.cut_power(survives),
            Node::Directory(dir) => {
                if !dir.unsynced.is_empty() {
                    dir.unsynced.retain(|_| survives());
                    dir.sync();
                    dir.entries.clone_from(&dir.durable);
                }
                for child in dir.entries.values().copied().collect::<Vec<_>>() {
                    self.cut_power(child, survives);
                }
            }
        }
    }
}
