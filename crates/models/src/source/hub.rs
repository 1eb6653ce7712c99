//! Hugging Face's hub, through the cache that its own tools use.
//!
//! ```text
//! models--OWNER--NAME/refs/main                 the commit that all files are taken from
//!                    /blobs/ETAG                a whole file; one that is arriving ends in .incomplete
//!                    /snapshots/COMMIT/FILE     a link to it
//!                    /.no_exist/COMMIT/FILE     marks a file that the repository lacks
//! ```
//!
//! So a model that has been used once needs no network, and stays at its commit.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ureq::config::RedirectAuthHeaders;
use ureq::http::{Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::{HubName, is_plain_name};
use crate::model::Progress;
use crate::{Error, LoadOptions, Result};

const CONNECTING: Duration = Duration::from_secs(20);
/// A mirror may fetch a whole file before it answers.
const SILENCE: Duration = Duration::from_secs(300);
const MAX_REDIRECTS: u32 = 10;
const ATTEMPTS: usize = 3;

pub(super) struct Repository {
    name: String,
    revision: String,
    endpoint: String,
    token: Option<String>,
    cache: PathBuf,
    is_offline: bool,
    progress: Option<Progress>,
    commit: OnceLock<String>,
    agent: OnceLock<Agent>,
}

/// What the hub says of a file.
struct Remote {
    etag: String,
    bytes: Option<u64>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|it| !it.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|it| ["1", "true", "yes", "on"].contains(&&*it.to_lowercase()))
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|it| it.is_ascii_hexdigit())
}

impl Repository {
    pub(super) fn new(name: &HubName<'_>, options: &LoadOptions) -> Result<Self> {
        let caches = variable("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let home =
            variable("HF_HOME").map(PathBuf::from).or_else(|| Some(caches?.join("huggingface")));
        let cache = options.cache.clone().or_else(|| variable("HF_HUB_CACHE").map(PathBuf::from));
        let cache = cache.or_else(|| Some(home.as_ref()?.join("hub")));
        let saved_token =
            || fs::read_to_string(home?.join("token")).ok().map(|it| it.trim().to_owned());
        let endpoint = options.endpoint.clone().or_else(|| variable("HF_ENDPOINT"));
        let repository = Self {
            name: name.repository.into(),
            revision: name.revision.into(),
            endpoint: endpoint
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .into(),
            // The user's token is for the hub that the user has set, and not for one that a program names.
            token: variable("HF_TOKEN")
                .or_else(saved_token)
                .filter(|it| !it.is_empty() && options.endpoint.is_none()),
            cache: cache.ok_or_else(|| {
                Error::invalid("there is no home folder for the cache; set HF_HOME")
            })?,
            is_offline: options.offline || is_on("HF_HUB_OFFLINE"),
            progress: options.progress.clone(),
            commit: OnceLock::new(),
            agent: OnceLock::new(),
        };
        let noted = fs::read_to_string(repository.folder().join("refs").join(name.revision))
            .unwrap_or_default();
        if let Some(commit) = [name.revision, noted.trim()].into_iter().find(|it| is_hex(it, 40)) {
            repository.commit.get_or_init(|| commit.into());
        }
        Ok(repository)
    }

    pub(super) fn is_offline(&self) -> bool {
        self.is_offline
    }

    /// Whether the repository has a file cannot be told, since no one has asked and this may not.
    pub(super) fn is_unknown(&self, name: &str) -> bool {
        self.is_offline
            && !["snapshots", ".no_exist"]
                .iter()
                .any(|it| self.place(it, name).is_some_and(|it| it.exists()))
    }

    fn place(&self, part: &str, name: &str) -> Option<PathBuf> {
        Some(self.folder().join(part).join(self.commit.get()?).join(name))
    }

    pub(super) fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let under = |part: &str| self.place(part, name);
        if let Some(path) = under("snapshots").filter(|it| it.is_file()) {
            return Ok(Some(path));
        } else if self.is_offline || under(".no_exist").is_some_and(|it| it.exists()) {
            return Ok(None);
        }
        let revision = self.commit.get().cloned().unwrap_or(self.revision.replace('/', "%2F"));
        let url = format!("{}/{}/resolve/{revision}/{name}", self.endpoint, self.name);
        let failed = |problem: &dyn Display| Error::Download {
            url: url.clone(),
            problem: problem.to_string(),
        };
        if !name.split('/').all(is_plain_name) {
            return Err(failed(&"the file's name has unusual characters"));
        }
        let remote = self.describe(&url).map_err(|it| failed(&it))?;
        let (Some(remote), Some(path)) = (remote, under("snapshots")) else {
            // It only saves asking again, so a cache that cannot be written will do.
            _ = under(".no_exist")
                .map(|marker| make_folder_of(&marker).and_then(|()| File::create(marker)));
            return Ok(None);
        };
        self.fetch(&url, name, &remote, &path).map_err(|it| failed(&it))?;
        Ok(Some(path))
    }

    fn folder(&self) -> PathBuf {
        self.cache.join(format!("models--{}", self.name.replace('/', "--")))
    }

    fn request(&self, method: &str, url: &str, first_byte: u64) -> io::Result<Response<Body>> {
        let agent = self.agent.get_or_init(|| {
            #[allow(deprecated, reason = "the other provider takes minutes to compile")]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
            let config = Agent::config_builder()
                .tls_config(tls.unversioned_rustls_crypto_provider(provider).build())
                .user_agent(concat!("tilegraph/", env!("CARGO_PKG_VERSION")))
                .redirect_auth_headers(RedirectAuthHeaders::SameHost)
                .http_status_as_error(false)
                .max_redirects_will_error(false);
            config.timeout_connect(Some(CONNECTING)).timeout_per_read(Some(SILENCE)).build().into()
        });
        let mut request =
            Request::builder().method(method).uri(url).header("Accept-Encoding", "identity");
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if first_byte > 0 {
            request = request.header("Range", format!("bytes={first_byte}-"));
        }
        let request = agent.configure_request(request.body(()).map_err(io::Error::other)?);
        let request =
            request.max_redirects(if method == "GET" { MAX_REDIRECTS } else { 0 }).build();
        agent.run(request).map_err(|it| {
            io::Error::other(format!("{it}; if the model is in the cache, go offline"))
        })
    }

    /// Asks about a file, and notes the commit. Only redirects within the hub are followed, since what a
    /// store of large files answers lacks the headers.
    fn describe(&self, url: &str) -> io::Result<Option<Remote>> {
        let origin = &self.endpoint
            [..self.endpoint.match_indices('/').nth(2).map_or(self.endpoint.len(), |it| it.0)];
        let mut url = url.to_owned();
        for _ in 0..MAX_REDIRECTS {
            let response = self.request("HEAD", &url, 0)?;
            let header = |name: &str| response.headers().get(name).and_then(|it| it.to_str().ok());
            if let Some(commit) =
                header("x-repo-commit").filter(|it| is_hex(it, 40) && self.commit.get().is_none())
            {
                let note = self.folder().join("refs").join(&self.revision);
                make_folder_of(&note)?;
                formats::write_atomically(note, |it| it.write_all(commit.as_bytes()))
                    .map_err(io::Error::other)?;
                self.commit.get_or_init(|| commit.into());
            }
            match (response.status().as_u16(), header("location").filter(|it| it.starts_with('/')))
            {
                (300..=399, Some(path)) => url = format!("{origin}{path}"),
                (404, _) if header("x-error-code").is_none_or(|it| it == "EntryNotFound") => {
                    return Ok(None);
                }
                (status @ (401 | 403 | 404), _) => {
                    return Err(io::Error::other(format!(
                        "the hub answers {status}, and `{}` is no local folder; check the name and the revision, \
                         and set HF_TOKEN if the model is private or gated",
                        self.name
                    )));
                }
                (status @ (200 | 300..=399), _) => {
                    let etag = header("x-linked-etag").or(header("etag")).unwrap_or_default();
                    let etag = etag.trim_start_matches("W/").trim_matches('"');
                    if !is_plain_name(etag) || self.commit.get().is_none() {
                        return Err(io::Error::other(
                            "the answer is not a hub's; check HF_ENDPOINT and any proxy",
                        ));
                    }
                    let bytes = header("x-linked-size")
                        .or(header("content-length").filter(|_| status == 200));
                    return Ok(Some(Remote {
                        etag: etag.into(),
                        bytes: bytes.and_then(|it| it.parse().ok()),
                    }));
                }
                (status, _) => {
                    return Err(io::Error::other(format!(
                        "the hub answers {status}; try again later"
                    )));
                }
            }
        }
        Err(io::Error::other("it is redirected too often"))
    }

    /// Gives the blob its name only once it is whole, and then links `path` to it.
    fn fetch(&self, url: &str, name: &str, remote: &Remote, path: &Path) -> io::Result<()> {
        let (folder, etag) = (self.folder(), &remote.etag);
        let lock = self
            .cache
            .join(".locks")
            .join(folder.file_name().unwrap_or_default())
            .join(format!("{etag}.lock"));
        let [blob, partial] =
            ["", ".incomplete"].map(|end| folder.join(format!("blobs/{etag}{end}")));
        [&lock, &blob, path].into_iter().try_for_each(make_folder_of)?;
        let lock = File::options().append(true).create(true).open(lock)?;
        // Some network file systems have no locks.
        _ = lock.lock();
        if path.is_file() {
            return Ok(());
        } else if !blob.is_file() {
            let mut file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(&partial)?;
            let mut attempt = || self.download(url, name, remote, &mut file);
            (1..ATTEMPTS).fold(attempt(), |so_far, _| so_far.or_else(|_| attempt()))?;
            file.sync_all()?;
            drop(file);
            fs::rename(&partial, &blob)?;
        }
        let target =
            PathBuf::from("../".repeat(name.split('/').count() + 1)).join("blobs").join(etag);
        _ = fs::remove_file(path);
        link(&target, path).or_else(|_| fs::rename(&blob, path))
    }

    /// Goes on from what `file` already holds.
    fn download(&self, url: &str, name: &str, remote: &Remote, file: &mut File) -> io::Result<()> {
        // Only a file with a checksum is pieced together.
        let has_checksum = is_hex(&remote.etag, 64);
        let held = Some(file.metadata()?.len())
            .filter(|&it| has_checksum && Some(it) < remote.bytes)
            .unwrap_or(0);
        let response = self.request("GET", url, held)?;
        let mut done = match response.status().as_u16() {
            200 => 0,
            206 => held,
            status => {
                return Err(io::Error::other(format!("the hub answers {status}; try again later")));
            }
        };
        file.set_len(done)?;
        file.rewind()?;
        let mut body = response
            .into_body()
            .into_reader()
            .take(remote.bytes.map_or(u64::MAX, |it| (it - done).saturating_add(1)));
        let (mut digest, mut buffer) =
            (ring::digest::Context::new(&ring::digest::SHA256), vec![0; 1 << 18]);
        while let count @ 1.. = file.read(&mut buffer)? {
            digest.update(&buffer[..count]);
        }
        let broken = |cause| {
            io::Error::other(format!(
                "it broke off ({cause}); try again, and it goes on from there"
            ))
        };
        while let count @ 1.. = body.read(&mut buffer).map_err(broken)? {
            file.write_all(&buffer[..count])?;
            digest.update(&buffer[..count]);
            done += count as u64;
            self.progress.iter().for_each(|it| it(name, done, remote.bytes.unwrap_or(done)));
        }
        if let Some(bytes) = remote.bytes.filter(|&it| it != done) {
            return Err(io::Error::other(format!(
                "{done} bytes came, but it has {bytes}; try again"
            )));
        }
        let checksum =
            String::from_iter(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")));
        if has_checksum && !checksum.eq_ignore_ascii_case(&remote.etag) {
            file.set_len(0)?;
            return Err(io::Error::other("what came has the wrong checksum; try again"));
        }
        Ok(())
    }
}

fn make_folder_of(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(|it| {
        io::Error::other(format!("cannot make {}: {it}; set HF_HOME", folder.display()))
    })
}

#[cfg(unix)]
use std::os::unix::fs::symlink as link;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as link;

/// It leaves the token out.
impl fmt::Debug for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Repository({})", self.name)
    }
}
