package cached;

import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** Changes a shop in a transaction, so that its key is deleted before the commit. */
@Service
class Editor {
  private final Shops shops;

  Editor(Shops shops) {
    this.shops = shops;
  }

  @Transactional
  public String rename(String id) {
    shops.rename(id);
    // This stands for the rest of the transaction's work.
    LockSupport.parkNanos(Duration.ofMillis(20).toNanos());
    return "renamed";
  }
}
