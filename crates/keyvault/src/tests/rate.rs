//! How fast a vault is read, and whose turn it is.

use super::*;

fn subscribe_many(vaults: &Vaults, count: usize, namespace: &str) -> Vec<Subscription> {
    (0..count)
        .map(|index| subscribe(vaults, &format!("shop/{namespace}-{index}"), namespace))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_start_uses_at_most_a_quarter_of_the_vaults_limit_and_lets_a_newcomer_in() {
    let (vaults, azure) = start();
    let _busy = subscribe_many(&vaults, 1200, "busy");
    pass(2.0).await;
    let newcomer = subscribe(&vaults, "shop/web", "quiet");
    pass(0.5).await;
    assert_eq!(answer(&newcomer).0, azure.newest());
    pass(7.5).await;
    let reads = azure.reads_of("shop").len();
    assert!(
        (900..=1000).contains(&reads),
        "{reads} reads in ten seconds"
    );
}

#[tokio::test(start_paused = true)]
async fn a_throttle_pauses_that_whole_vault_for_as_long_as_it_asks_within_reason() {
    for (asked, pause) in [(30, 30.0), (86_400, 300.0)] {
        let (vaults, azure) = start();
        azure.fail("shop", Fault::RetryAfter(asked));
        let first = subscribe(&vaults, "shop/web", "a");
        pass(0.5).await;
        azure.mend();
        let (second, elsewhere) = (
            subscribe(&vaults, "shop/api", "b"),
            subscribe(&vaults, "blog/web", "a"),
        );
        pass(pause - 1.0).await;
        assert_eq!(azure.reads_of("shop").len(), 1);
        assert_eq!(
            answer(&second),
            (None, Some(VaultFailure::Throttled)),
            "it is told, with no request"
        );
        assert_eq!(answer(&elsewhere).0, azure.newest());
        pass(1.0).await;
        assert_eq!(
            [answer(&first).0, answer(&second).0],
            [azure.newest(), azure.newest()]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_whose_reads_hang_has_only_its_share() {
    let (vaults, azure) = start();
    azure.fail("shop", Fault::Hang);
    let _stuck = subscribe_many(&vaults, 100, "stuck");
    pass(1.0).await;
    assert_eq!(azure.reads_of("shop").len(), 8);
    azure.mend();
    // It uses a certificate that is waiting in the stuck namespace's line.
    let sharing = subscribe(&vaults, "shop/stuck-99", "quiet");
    pass(1.0).await;
    assert_eq!(answer(&sharing).0, azure.newest());
}
