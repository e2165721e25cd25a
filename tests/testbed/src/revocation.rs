//! CAs that are run by `openssl ca`, and a web server for their revocation lists.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{pki::Leaf, run, scratch, tool};

pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

#[derive(Clone)]
pub enum Reply {
    List(Arc<Vec<u8>>),
    /// The same, after this long.
    Slow(Arc<Vec<u8>>, Duration),
    Redirect(String),
    /// It starts like the largest list that is allowed, and never ends.
    Endless,
    Silent,
}

/// It listens for as long as the process lives.
#[derive(Clone)]
pub struct ListServer {
    pub port: u16,
    replies: Arc<Mutex<HashMap<String, Reply>>>,
    /// Each path, and whether a body was sent.
    requests: Arc<Mutex<Vec<(String, bool)>>>,
}

pub struct Authority {
    folder: PathBuf,
    pub name: String,
    /// Its own certificate, and then those above it.
    pub chain: Vec<Vec<u8>>,
    server: ListServer,
}

impl ListServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            replies: Arc::default(),
            requests: Arc::default(),
        };
        let serving = server.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = serving.clone();
                thread::spawn(move || server.answer(stream));
            }
        });
        server
    }

    pub fn address(&self, name: &str) -> String {
        format!("http://127.0.0.1:{}/{name}", self.port)
    }

    pub fn set(&self, name: &str, reply: Reply) {
        self.replies.lock().insert(name.to_owned(), reply);
    }

    pub fn requests(&self, name: &str) -> usize {
        self.requests
            .lock()
            .iter()
            .filter(|(path, _)| path == name)
            .count()
    }

    pub fn downloads(&self, name: &str) -> usize {
        self.requests
            .lock()
            .iter()
            .filter(|(path, has_body)| path == name && *has_body)
            .count()
    }

    /// It also does for a proxy, which is given the whole address.
    fn answer(&self, mut stream: TcpStream) -> std::io::Result<()> {
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let name = head
            .first()
            .and_then(|line| line.split(' ').nth(1)?.rsplit('/').next())
            .unwrap_or_default();
        let reply = self.replies.lock().get(name).cloned();
        let tag = |list: &[u8]| {
            format!("\"{:?}\"", &list[list.len().saturating_sub(8)..]).replace(' ', "")
        };
        let is_known = matches!(&reply, Some(Reply::List(list)) if head.contains(&format!("if-none-match: {}", tag(list))));
        self.requests.lock().push((name.to_owned(), !is_known));
        if let Some(Reply::Slow(_, delay)) = reply {
            thread::sleep(delay);
        }
        match reply {
            // As some CAs' hosts do.
            _ if !head.iter().any(|line| line.starts_with("user-agent: ")) => {
                write!(stream, "HTTP/1.1 403 Forbidden\r\n\r\n")
            }
            _ if is_known => write!(stream, "HTTP/1.1 304 Not Modified\r\n\r\n"),
            None => write!(stream, "HTTP/1.1 404 Not Found\r\n\r\n"),
            Some(Reply::Redirect(address)) => {
                write!(stream, "HTTP/1.1 302 Found\r\nlocation: {address}\r\n\r\n")
            }
            Some(Reply::List(list) | Reply::Slow(list, _)) => {
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\netag: {}\r\ncontent-length: {}\r\n\r\n",
                    tag(&list),
                    list.len()
                )?;
                stream.write_all(&list)
            }
            Some(Reply::Endless) => {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                loop {
                    stream.write_all(&[0x30, 0x84, 0x07, 0xff, 0xff, 0xff].repeat(1000))?;
                }
            }
            Some(Reply::Silent) => {
                thread::sleep(Duration::from_mins(1));
                Ok(())
            }
        }
    }
}

impl Authority {
    /// `key` is as `openssl req -newkey` takes it.
    pub fn root(name: &str, key: &str, server: &ListServer) -> Self {
        let mut root = Self::empty(name, server);
        root.openssl(&format!("req -x509 -newkey {key} -nodes -keyout ca.key -out ca.crt -subj /CN={name} -days 900 -config config -extensions authority"));
        root.chain = vec![root.read("ca.crt")];
        root.publish();
        root
    }

    pub fn intermediate(&self, name: &str, key: &str) -> Self {
        let mut below = Self::empty(name, &self.server);
        below.chain = self.sign(
            name,
            key,
            &format!(
                "basicConstraints=critical,CA:true\nkeyUsage=keyCertSign,cRLSign\n{}",
                self.own_point()
            ),
            800,
        );
        fs::copy(self.folder.join("new.crt"), below.folder.join("ca.crt")).unwrap();
        fs::copy(self.folder.join("new.key"), below.folder.join("ca.key")).unwrap();
        below.publish();
        below
    }

    pub fn issue(&self, hosts: &[&str]) -> Leaf {
        self.issue_with(hosts, &self.own_point())
    }

    /// `extensions` are lines of OpenSSL's configuration. Without one for it, the leaf names no list.
    pub fn issue_with(&self, hosts: &[&str], extensions: &str) -> Leaf {
        let names: Vec<_> = hosts.iter().map(|host| format!("DNS:{host}")).collect();
        let chain = self.sign(
            "leaf",
            P256,
            &format!("subjectAltName={}\n{extensions}", names.join(",")),
            90,
        );
        Leaf::of(chain, self.read("new.key"))
    }

    /// It shows on the next list. `reason` is as `-crl_reason` takes it.
    pub fn revoke(&self, certificate: &[u8], reason: &str) {
        fs::write(
            self.folder.join("old.crt"),
            crate::pki::to_pem("CERTIFICATE", certificate),
        )
        .unwrap();
        self.openssl(&format!(
            "ca -config config -revoke old.crt -crl_reason {reason}"
        ));
    }

    pub fn forget_revocations(&self) {
        fs::write(self.folder.join("index"), "").unwrap();
    }

    /// In DER. `extensions` are lines of OpenSSL's configuration, and `flags` are those of `openssl ca`.
    pub fn list(&self, extensions: &str, flags: &str) -> Vec<u8> {
        let config = fs::read_to_string(self.folder.join("config")).unwrap();
        fs::write(
            self.folder.join("for-list"),
            format!("{config}[list]\nauthorityKeyIdentifier=keyid\n{extensions}\n"),
        )
        .unwrap();
        self.openssl(&format!(
            "ca -config for-list -gencrl -crlexts list -out list.crl {flags}"
        ));
        self.read("list.crl")
    }

    pub fn publish(&self) -> Vec<u8> {
        let list = self.list("", "");
        self.serve(list.clone());
        list
    }

    pub fn serve(&self, list: Vec<u8>) {
        self.server.set(&self.name, Reply::List(list.into()));
    }

    /// Revokes this many certificates that nobody has.
    pub fn pad(&self, count: usize) {
        let mut index = std::io::BufWriter::new(
            fs::OpenOptions::new()
                .append(true)
                .open(self.folder.join("index"))
                .unwrap(),
        );
        for _ in 0..count {
            writeln!(
                index,
                "R\t400101000000Z\t250101000000Z,superseded\t{:032X}\tunknown\t/CN=x",
                fastrand::u128(1 << 124..1 << 127)
            )
            .unwrap();
        }
    }

    fn empty(name: &str, server: &ListServer) -> Self {
        let folder = scratch("ca");
        let config = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\nnew_certs_dir=.\ncertificate=ca.crt\nprivate_key=ca.key\n\
            default_md=default\ndefault_crl_days=7\nrand_serial=yes\nunique_subject=no\npolicy=any\n[any]\ncommonName=supplied\n\
            [req]\ndistinguished_name=any\n[authority]\nbasicConstraints=critical,CA:true\nkeyUsage=keyCertSign,cRLSign\nsubjectKeyIdentifier=hash\n";
        for (file, contents) in [("config", config), ("index", ""), ("number", "01")] {
            fs::write(folder.join(file), contents).unwrap();
        }
        Self {
            folder,
            name: name.to_owned(),
            chain: Vec::new(),
            server: server.clone(),
        }
    }

    fn own_point(&self) -> String {
        format!(
            "crlDistributionPoints=URI:{}",
            self.server.address(&self.name)
        )
    }

    fn sign(&self, name: &str, key: &str, extensions: &str, days: u32) -> Vec<Vec<u8>> {
        fs::write(
            self.folder.join("extensions"),
            format!("subjectKeyIdentifier=hash\n{extensions}\n"),
        )
        .unwrap();
        self.openssl(&format!(
            "req -newkey {key} -nodes -keyout new.key -out new.csr -subj /CN={name} -config config"
        ));
        self.openssl(&format!("ca -batch -config config -in new.csr -out new.crt -notext -extfile extensions -days {days}"));
        [vec![self.read("new.crt")], self.chain.clone()].concat()
    }

    fn read(&self, file: &str) -> Vec<u8> {
        pem::parse(fs::read(self.folder.join(file)).unwrap())
            .unwrap()
            .into_contents()
    }

    fn openssl(&self, arguments: &str) {
        run(
            tool("openssl")
                .current_dir(&self.folder)
                .args(arguments.split_whitespace()),
            "",
        )
        .exits(0);
    }
}
