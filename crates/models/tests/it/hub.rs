//! Downloads, from a mock of the hub on the loopback address.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use models::{Embedder, GeneratorOptions, LoadOptions, Model};
use tempfile::TempDir;

use crate::seeded::Seeded;
use crate::{assert_refused, greedy, saved};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Default)]
struct Behaviour {
    /// Of the weights: the most bytes that one answer has, and whether one is wrong.
    most_bytes: Option<usize>,
    corrupts: bool,
    requests: Vec<String>,
}

struct Hub {
    behaviour: Arc<Mutex<Behaviour>>,
    options: LoadOptions,
    cache: TempDir,
}

impl Hub {
    /// It has the model `owner/llama`.
    fn start() -> Self {
        let (listener, cache) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let behaviour = Arc::<Mutex<Behaviour>>::default();
        let shared = behaviour.clone();
        std::thread::spawn(move || {
            let folder = saved(&Seeded::named("llama"));
            listener
                .incoming()
                .for_each(|it| answer(&it.unwrap(), folder.path(), &mut shared.lock().unwrap()));
        });
        Self {
            behaviour,
            options: LoadOptions::new().endpoint(&endpoint).cache(cache.path()),
            cache,
        }
    }

    fn load(&self, behaviour: Behaviour) -> models::Result<Model> {
        *self.behaviour.lock().unwrap() = behaviour;
        Model::load_with("owner/llama", &self.options)
    }

    fn requests(&self) -> Vec<String> {
        self.behaviour.lock().unwrap().requests.clone()
    }

    fn weights(&self) -> PathBuf {
        self.cache.path().join(format!("models--owner--llama/snapshots/{COMMIT}/model.safetensors"))
    }
}

fn answer(mut stream: &TcpStream, folder: &Path, behaviour: &mut Behaviour) {
    let lines =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let request = Vec::from_iter(lines).join("\n");
    let (is_head, path) = (request.starts_with("HEAD"), request.split(' ').nth(1).unwrap());
    let name = path.strip_prefix("/owner/llama/resolve/").map(|it| it.split_once('/').unwrap().1);
    let range = request
        .split_once("range: bytes=")
        .map(|it| it.1.split_once('-').unwrap().0.parse().unwrap());
    let (headers, body) = match name.map(|it| fs::read(folder.join(it))) {
        None => ("401 Unauthorized".into(), Vec::new()),
        Some(Err(_)) => ("404 Not Found\r\nX-Error-Code: EntryNotFound".into(), Vec::new()),
        Some(Ok(bytes)) => {
            let digest = ring::digest::digest(&ring::digest::SHA256, &bytes);
            let etag = String::from_iter(digest.as_ref().iter().map(|it| format!("{it:02x}")));
            let mut body = bytes[range.unwrap_or(0)..].to_vec();
            let status = if range.is_some() { "206 Partial Content" } else { "200 OK" };
            let headers = format!("{status}\r\nETag: \"{etag}\"\r\nContent-Length: {}", body.len());
            if path.ends_with(".safetensors") {
                body.truncate(behaviour.most_bytes.unwrap_or(usize::MAX));
                *body.last_mut().unwrap() ^= u8::from(behaviour.corrupts);
            }
            (headers, if is_head { Vec::new() } else { body })
        }
    };
    behaviour.requests.push(request.to_lowercase());
    let head =
        format!("HTTP/1.1 {headers}\r\nX-Repo-Commit: {COMMIT}\r\nConnection: close\r\n\r\n");
    _ = stream.write_all(&[head.as_bytes(), &body].concat());
}

#[test]
fn a_model_is_downloaded_once_into_the_standard_cache() {
    let (mut hub, reported) = (Hub::start(), Arc::new(Mutex::new(0)));
    assert_refused(
        Model::load_with("owner/llama", &hub.options.clone().offline(true)),
        &["go online"],
    );
    assert!(hub.requests().is_empty());

    let shared = reported.clone();
    hub.options = hub.options.progress(move |_, done, _| *shared.lock().unwrap() = done);
    let model = hub.load(Behaviour::default()).unwrap();
    assert_eq!(greedy(&model, &GeneratorOptions::new().chunk(32)), Seeded::named("llama").greedy);
    assert_eq!(*reported.lock().unwrap(), fs::metadata(hub.weights()).unwrap().len());
    assert_eq!(
        fs::read_to_string(hub.cache.path().join("models--owner--llama/refs/main")).unwrap(),
        COMMIT
    );
    assert!(hub.requests().iter().all(|it| !it.contains("authorization")));

    hub.load(Behaviour::default()).unwrap().tokenizer().unwrap();
    assert_eq!(hub.requests(), [""; 0]);

    // Offline, a file that nothing has asked for may be one that says how to pool.
    let offline = || {
        Embedder::new(
            &Model::load_with("owner/llama", &hub.options.clone().offline(true))?,
            &<_>::default(),
        )
    };
    offline().unwrap();
    fs::remove_dir_all(hub.cache.path().join("models--owner--llama/.no_exist")).unwrap();
    assert_refused(offline(), &["modules.json", "go online"]);
    assert_refused(
        Model::load_with("owner/other", &hub.options),
        &["401", "owner/other", "HF_TOKEN"],
    );
}

#[test]
fn a_download_that_breaks_off_or_is_wrong_leaves_nothing_that_looks_whole() {
    let hub = Hub::start();
    assert_refused(hub.load(Behaviour { corrupts: true, ..Behaviour::default() }), &["checksum"]);
    assert_refused(
        hub.load(Behaviour { most_bytes: Some(1000), ..Behaviour::default() }),
        &["model.safetensors", "try again"],
    );
    assert!(!hub.weights().exists());
    assert_refused(
        Model::load_with("owner/llama", &hub.options.clone().offline(true)),
        &["model.safetensors"],
    );

    hub.load(Behaviour::default()).unwrap();
    assert!(hub.requests().iter().any(|it| it.contains("range: bytes=3000-")));
    assert_eq!(
        fs::read(hub.weights()).unwrap(),
        Seeded::named("llama").safetensors("F32", |_| true)
    );
}
