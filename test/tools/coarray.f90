! Each image writes to the next one, and reads a component of it, which lives in a dynamic window.
program coarray
  implicit none
  type :: box
    integer, allocatable :: values(:)
  end type
  type(box) :: own[*]
  integer :: cell[*], next, total

  next = mod(this_image(), num_images()) + 1
  allocate(own%values(4))
  own%values = 10 * this_image()
  sync all
  cell[next] = next
  if (own[next]%values(3) /= 10 * next) error stop 'wrong get'
  sync all
  if (cell /= this_image()) error stop 'wrong put'
  total = this_image()
  call co_sum(total)
  if (total /= num_images() * (num_images() + 1) / 2) error stop 'wrong sum'
  print '(a, i0, a, i0, a)', 'image ', this_image(), ' of ', num_images(), ' is right'
end program
