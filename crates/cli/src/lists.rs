//! `--crl-hosts`, for the commands that judge a certificate themselves.

use std::{sync::Arc, time::Duration};

use clap::Args;
use kvtls_core::{
    api::{Kind, ObjectId},
    key::Key,
    settings,
};
use kvtls_io::revocation::{Lists, Subscriptions};
use kvtls_x509::CertInfo;
use parking_lot::Mutex;

use crate::{Failure, output};

#[derive(Args)]
pub(crate) struct ListFlags {
    /// Check revocation, with the lists that certificates name on these hosts
    #[arg(long, value_name = "GLOBS", value_delimiter = ',', value_parser = settings::host_glob, env = "KVTLS_CRL_HOSTS", hide_env_values = true)]
    crl_hosts: Vec<String>,
}

pub(crate) struct RevocationCheck {
    lists: Option<Lists>,
    /// So that a list is not read again for each host.
    subscriptions: Mutex<Subscriptions>,
    remarked: Mutex<std::collections::HashSet<String>>,
}

impl ListFlags {
    pub(crate) fn open(&self) -> Result<RevocationCheck, Failure> {
        let lists =
            Lists::new(&self.crl_hosts, Duration::from_hours(1), drop).map_err(Failure::other)?;
        Ok(RevocationCheck {
            lists,
            subscriptions: Mutex::default(),
            remarked: Mutex::default(),
        })
    }
}

impl RevocationCheck {
    /// The chain, marked if it is revoked. What could not be checked is said once, on stderr.
    pub(crate) async fn of(&self, info: Arc<CertInfo>) -> Arc<CertInfo> {
        let Some(lists) = &self.lists else {
            return info;
        };
        let nobody = ObjectId {
            kind: Kind::Ingress,
            key: Key::new("", ""),
        };
        let (info, remarks) = lists.look_up(info, &nobody, &self.subscriptions).await;
        for remark in remarks {
            if self.remarked.lock().insert(remark.clone()) {
                output::remark(&remark);
            }
        }
        info
    }
}
